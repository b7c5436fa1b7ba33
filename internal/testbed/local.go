package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

const loopback = "127.0.0.1"

// Local is the Backend that runs servers as child processes.
type Local struct{}

// NewHost implements [Backend].
func (Local) NewHost(_ context.Context, _ int, files map[string][]byte) (Host, error) {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("REDBATON_TEST_SERVER"), "redis-server"))
	if err != nil {
		return nil, fmt.Errorf("no Redis server (run `make test`, or set REDBATON_TEST_SERVER): %w", err)
	}
	dir, err := os.MkdirTemp("", "redbaton-node-")
	if err != nil {
		return nil, err
	}
	h := &localHost{binary: binary, dir: dir}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return nil, errors.Join(err, h.Close())
		}
	}
	return h, nil
}

type localHost struct {
	binary, dir string
	process     *os.Process // nil before the first Start
	exited      chan struct{}
}

func (h *localHost) IP() string { return loopback }

func (h *localHost) logPath() string { return filepath.Join(h.dir, "server.log") }

func (h *localHost) Start(_ context.Context, args ...string) error {
	log, err := os.OpenFile(h.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(h.binary, append(args, "--bind", loopback)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, log, log
	cmd.SysProcAttr = dieWithParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The parent whose death kills the child is the thread that forked
		// it, so keep that thread for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // being killed is the usual end
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	h.process, h.exited = cmd.Process, exited
	return nil
}

func (h *localHost) Signal(_ context.Context, sig syscall.Signal) error {
	err := h.process.Signal(sig)
	if sig == syscall.SIGKILL && (err == nil || errors.Is(err, os.ErrProcessDone)) {
		<-h.exited
		return nil
	}
	return err
}

func (h *localHost) Exited(context.Context) bool {
	select {
	case <-h.exited:
		return true
	default:
		return false
	}
}

func (h *localHost) Log(context.Context) (string, error) {
	log, err := os.ReadFile(h.logPath())
	return string(log), err
}

func (h *localHost) Close() error {
	var err error
	if h.process != nil {
		err = h.Signal(context.Background(), syscall.SIGKILL)
	}
	return errors.Join(err, os.RemoveAll(h.dir))
}
