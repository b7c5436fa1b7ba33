package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/cmd/redbaton/internal/child"
	"github.com/redbaton/redbaton/internal/dial"
)

// The tool's own exit statuses. Those from 64 to 75 are sysexits.h's.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 79
	exitCannotRun   = 126
	exitNotFound    = 127
)

// An exit ends the tool with a status, and with a message unless err is nil.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprintf("status %d: %v", e.status, e.err) }

func usage(format string, args ...any) error { return exit{exitUsage, fmt.Errorf(format, args...)} }

// action gives every error of fn a status, which tells it from one of cobra's.
func action(fn func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := fn(cmd, args)
		if err == nil || errors.As(err, new(exit)) {
			return err
		}
		return exit{statusOf(err), err}
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, child.ErrNotFound):
		return exitNotFound
	case errors.Is(err, child.ErrCannotRun):
		return exitCannotRun
	case errors.Is(err, redbaton.ErrInvalid), errors.Is(err, dial.ErrAddress):
		return exitUsage
	case errors.Is(err, redbaton.ErrUnavailable), errors.Is(err, redbaton.ErrNotReplicated):
		return exitUnavailable
	case errors.Is(err, redbaton.ErrLost):
		return exitLost
	}
	return exitFailure
}

// conclude reports the outcome of cmd, and returns the exit status.
func conclude(cmd *cobra.Command, err error) int {
	var e exit
	switch {
	case err == nil:
		return 0
	case !errors.As(err, &e):
		// Cobra lays its suggestions out over several lines.
		say("%s", strings.Join(strings.Fields(hideAddresses(err.Error(), os.Args[1:])), " "))
		fmt.Fprintf(os.Stderr, "Try '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	case e.err != nil:
		say("%s", describe(e.err))
	}
	return e.status
}

// hideAddresses takes out of msg the arguments that may hold a password. A parser
// quotes what it cannot place, such as the address after a mistyped flag.
func hideAddresses(msg string, args []string) string {
	secret := regexp.MustCompile(`(?i)://|.@|password=`)
	for _, arg := range args {
		if !secret.MatchString(arg) {
			continue
		}
		// The parser may have stopped at "=", or consumed any part of the front.
		if name, _, _ := strings.Cut(arg, "="); strings.ContainsAny(name, " :@") && strings.HasSuffix(msg, name) {
			arg = name
		}
		for i := range max(len(arg)-3, 1) {
			quoted := strconv.Quote(arg[i:])
			if hidden := strings.NewReplacer(quoted, "<address>", arg[i:], "<address>").Replace(msg); hidden != msg {
				msg = hidden
				break
			}
		}
	}
	return msg
}

// describe words an error of the library for the command line.
func describe(err error) string {
	return strings.NewReplacer(
		"redbaton: invalid argument: ", "",
		"redbaton: ", "",
		"WithReplicaAck(false)", "--no-replica-ack",
		"\n", "; ",
	).Replace(err.Error())
}

// say writes one line to standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "redbaton:", printable(fmt.Sprintf(format, args...)))
}
