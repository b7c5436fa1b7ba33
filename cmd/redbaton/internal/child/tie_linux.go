package child

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// adoptOrphans does the work of a container's first process, which often neglects
// it. A zombie stays in its group, where it passes for a live member.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) } // a sandbox may refuse

// tie has the kernel kill a whole group if this process dies, where Pdeathsig
// reaches only the command itself. When one end of a pipe closes, the owner of
// the other is sent a signal of its choice. Either may close first, so both are
// set. If a sandbox refuses any of this, Pdeathsig remains.
func tie(group int) (untie func()) {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return func() {}
	}
	set := func(cmd, arg int) {
		for _, fd := range ends {
			_, _ = unix.FcntlInt(uintptr(fd), cmd, arg)
		}
	}
	set(unix.F_SETOWN, -group)
	set(unix.F_SETSIG, int(unix.SIGKILL))
	set(unix.F_SETFL, unix.O_ASYNC)
	return func() {
		set(unix.F_SETFL, 0)
		for _, fd := range ends {
			_ = unix.Close(fd)
		}
	}
}
