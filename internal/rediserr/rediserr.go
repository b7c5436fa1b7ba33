// Package rediserr is the one classification of what go-redis returns.
//
// It knows only the texts of errors. What to do about each class is for the
// transport to decide.
package rediserr

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
)

// A Class says whether a command ran, and whether another attempt may succeed.
type Class int

// The classes.
const (
	None       Class = iota
	Unsent           // it never left the process
	Unanswered       // it may have run, or may yet
	Passing          // it was refused for a reason that passes by itself
	Replica          // it reached a server that is not the primary
	NoScript         // the server lacks the script
	Denied           // the server lacks the command, or denies it to this user
	BadKey           // the key holds something else
	Unknown          // any other reply, such as to a wrong password
)

// Before Redis 7 an error inside a script is wrapped in another, and servers
// differ in case and prefix. So texts are looked for anywhere, in lower case.
// The first class that matches wins.
var texts = []struct {
	class Class
	parts []string
}{
	{NoScript, []string{"noscript"}},
	{Replica, []string{"readonly ", "with replica instances", "with slave instances"}},
	{BadKey, []string{"wrongtype", "something other than", "newer format"}},
	{Denied, []string{"unknown command", "unknown subcommand", "unsupported command", "is not allowed", "noperm", "' not found"}},
	// A proxy answers with these when it has lost its own connection.
	{Unanswered, []string{
		"connection refused", "connection timed out", "connection reset", "broken pipe", "no route to host",
		"host is down", "network is unreachable", "backend conn", "upstream ", "temporary failure",
	}},
	{Passing, []string{
		"loading ", "clusterdown ", "tryagain ", "masterdown ", "noreplicas ", "busy ", "unblocked ", "oom ", "misconf ",
		"max number of clients", "non local key", "cluster is down", "slot is not ready", "router is not online", "too many pending",
	}},
}

// Of returns the class of err.
func Of(err error) Class {
	if err == nil {
		return None
	}
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return Unsent
		}
		return Unanswered
	}
	text := strings.ToLower(Text(reply))
	if text == "err unknown" { // twemproxy
		return Unanswered
	}
	for _, t := range texts {
		if slices.ContainsFunc(t.parts, func(part string) bool { return strings.Contains(text, part) }) {
			return t.class
		}
	}
	return Unknown
}

// Text leaves out the arguments that Redis repeats, such as names and the source of a script.
func Text(err error) string {
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return text
}

// Replied reports whether err is a reply, so that its connection still works.
func Replied(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// NeedsNoPassword reports whether err answers AUTH on a server that lets everyone in.
func NeedsNoPassword(err error) bool {
	return Replied(err) && strings.Contains(err.Error(), "without any password configured")
}

// HungUp reports whether the other side closed the connection.
func HungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// Unavailable returns an error that matches hold.ErrUnavailable. It keeps only
// the text of err: a timeout inside go-redis must not look like the end of the
// caller's context.
func Unavailable(err error) error { return fmt.Errorf("%w: %s", hold.ErrUnavailable, Text(err)) }

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks err as coming from how Redis is set up.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err has that mark, so that trying again will not help.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanent](err)
	return ok
}
