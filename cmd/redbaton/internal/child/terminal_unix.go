//go:build unix

package child

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal is the controlling one, whose foreground can be lent to a command.
// Its calls fail only after a hang-up, when there is nothing left to put right.
type terminal struct {
	fd    int
	lent  bool
	modes *term.State
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	t := &terminal{fd: fd}
	if t.ours() {
		t.modes, _ = term.GetState(fd)
	}
	return t
}

func ownGroup() int {
	group, _ := unix.Getpgid(0)
	return group
}

// ours reports whether this process is in the foreground.
func (t *terminal) ours() bool {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && group == ownGroup()
}

// wanted reports whether to lend the terminal unasked. In a pipeline another
// member may be using it, so the command gets it only when it stops for it.
func (t *terminal) wanted() bool { return t.ours() && term.IsTerminal(0) && term.IsTerminal(1) }

func (t *terminal) lend(group int) {
	t.lent = true
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group)
}

func (t *terminal) reclaim() {
	if t != nil && t.lent {
		t.lend(ownGroup())
		t.lent = false
	}
}

// close takes the terminal back. A command that was killed could not restore its modes.
func (t *terminal) close(killed bool) {
	if t == nil {
		return
	}
	if killed && t.lent && t.modes != nil {
		_ = term.Restore(t.fd, t.modes)
	}
	t.reclaim()
	_ = unix.Close(t.fd)
}

// Repeat ends this process by SIGINT if a shell has it in the foreground. A shell
// leaves its loop or script only then, and not for an exit status of 130.
func (i Interrupt) Repeat() {
	t := openTerminal()
	defer t.close(false)
	if session, _ := unix.Getsid(0); t == nil || !t.ours() || session == os.Getpid() {
		return
	}
	target := os.Getpid()
	if i.missed {
		target = 0
	}
	signal.Reset(unix.SIGINT)
	_ = unix.Kill(target, unix.SIGINT)
	time.Sleep(time.Second) // another thread may be the one to take the signal
}
