package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Request is one command on its way to a server.
type Request struct {
	Server string
	Args   []string // the command's name comes first
}

// Is reports whether the command has one of the names, in any case.
func (r Request) Is(names ...string) bool {
	return len(r.Args) > 0 && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, r.Args[0]) })
}

// Contains reports whether any argument contains s.
func (r Request) Contains(s string) bool {
	return slices.ContainsFunc(r.Args, func(arg string) bool { return strings.Contains(arg, s) })
}

// A Match picks the request that a fault strikes. A proxy calls its matches one
// at a time, so they may keep count, but they must not call the proxy.
type Match func(Request) bool

// Command matches the commands with one of the names.
func Command(names ...string) Match { return func(r Request) bool { return r.Is(names...) } }

type faultKind int

const (
	swallowReply faultKind = iota
	dropRequest
	holdRequest
)

// A Fault strikes once, at the first request that matches.
type Fault struct {
	kind     faultKind
	match    Match
	struck   chan struct{}
	released chan struct{}
	release  func()
	answered chan struct{} // closed once reply is set, or can no longer come
	reply    string
}

// SwallowReply lets the next matching request run, and closes the connection
// in place of its reply. Earlier replies of the same pipeline get through.
func (p *Proxy) SwallowReply(match Match) *Fault { return p.arm(swallowReply, match) }

// DropRequest closes the connection in place of passing on the next matching
// request. To lose one in silence, hold it and never deliver it.
func (p *Proxy) DropRequest(match Match) *Fault { return p.arm(dropRequest, match) }

// HoldRequest keeps back the next matching request, and those behind it on its
// connection, until [Fault.Deliver].
func (p *Proxy) HoldRequest(match Match) *Fault { return p.arm(holdRequest, match) }

func (p *Proxy) arm(kind faultKind, match Match) *Fault {
	f := &Fault{
		kind:     kind,
		match:    match,
		struck:   make(chan struct{}),
		released: make(chan struct{}),
		answered: make(chan struct{}),
	}
	f.release = sync.OnceFunc(func() { close(f.released) })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, f)
	return f
}

// observe counts a request, and returns the fault that strikes it, if any.
func (p *Proxy) observe(r Request) *Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(r.Args) > 0 {
		p.stats.Requests[strings.ToLower(r.Args[0])]++
	}
	for i, f := range p.faults {
		if f.match(r) {
			p.faults = slices.Delete(p.faults, i, i+1)
			return f
		}
	}
	return nil
}

// Wait waits until the request has been dropped or held, or its reply swallowed.
func (f *Fault) Wait(ctx context.Context) error {
	return await(ctx, f.struck, "the fault has not struck")
}

// Deliver waits for a request to be held, sends it on even if the client has
// hung up since, and waits until the server has answered it.
func (f *Fault) Deliver(ctx context.Context) error {
	if err := f.Wait(ctx); err != nil {
		return err
	}
	f.release()
	if err := await(ctx, f.answered, "the server has not answered"); err != nil {
		return err
	}
	if f.reply == "" {
		return errors.New("the connection ended before the server answered")
	}
	return nil
}

// Reply returns the server's reply in raw RESP, or "" if there is none yet. It
// tells a script that ran from one that met NOSCRIPT or a redirect.
func (f *Fault) Reply() string {
	select {
	case <-f.answered:
		return f.reply
	default:
		return ""
	}
}

func (f *Fault) answer(reply []byte) {
	f.reply = string(reply)
	close(f.answered)
}

func await(ctx context.Context, event <-chan struct{}, otherwise string) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s: %w", otherwise, ctx.Err())
	case <-time.After(pollLimit):
		return fmt.Errorf("%s after %v", otherwise, pollLimit)
	}
}
