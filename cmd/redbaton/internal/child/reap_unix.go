//go:build unix

package child

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// A reaper collects all children of this process, orphans among them. A wait for
// any child would rob a wait for one, so nothing else in the program may wait.
type reaper struct {
	mu       sync.Mutex // held from a fork until the command is listed
	commands map[int]chan<- syscall.WaitStatus
}

var children = sync.OnceValue(func() *reaper {
	r := &reaper{commands: map[int]chan<- syscall.WaitStatus{}}
	adoptOrphans()
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGCHLD)
	go func() {
		for range changed {
			for r.collect() { // one signal may stand for many
			}
		}
	}()
	return r
})

// fork starts a command, whose stops and exit must be received from changes. It
// does without os/exec, whose Wait cannot report a stop.
func (r *reaper) fork(c *Command, attr *syscall.ProcAttr, changes chan<- syscall.WaitStatus) (pid int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if pid, err = syscall.ForkExec(c.path, c.args, attr); err == nil {
		r.commands[pid] = changes
	}
	return pid, err
}

// collect reports whether any child had changed.
func (r *reaper) collect() bool {
	var ws syscall.WaitStatus
	r.mu.Lock()
	pid, _ := syscall.Wait4(-1, &ws, syscall.WNOHANG|syscall.WUNTRACED, nil) // fails if there are no children
	changes := r.commands[pid]
	if ws.Exited() || ws.Signaled() {
		delete(r.commands, pid)
	}
	r.mu.Unlock()
	if changes != nil {
		changes <- ws
	}
	return pid > 0
}
