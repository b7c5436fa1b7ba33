//go:build linux

package main

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestFirstProcessOfAContainerLeavesNoZombies(t *testing.T) {
	// The orphan exits only after its tick, and "kill -0" finds a zombie.
	const (
		leave = `(until [ -e go ]; do sleep 0.05; done) & echo $! >orphan`
		check = `echo >go; while kill -0 $(cat orphan); do sleep 0.05; done; echo >gone`
	)
	t.Parallel()
	for args, script := range map[string]string{
		"cron n @every200ms": `if [ -e orphan ]; then ` + check + `; else ` + leave + `; fi`,
		"run n":              `(` + leave + `); ` + check,
	} {
		t.Run(args, func(t *testing.T) {
			s := onServer(t)
			p := s.tool(sh(args, script)...)
			p.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
			p.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
			p.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
			if err := p.Start(); err != nil {
				t.Skip("no PID namespace:", err)
			}
			s.awaitLines("gone", 1)
		})
	}
}

func TestLockOutlastsAProcessOfAnotherUser(t *testing.T) {
	const (
		powerless = "setpriv --bounding-set -kill --inh-caps -kill "
		nobody    = "setpriv --reuid 65534 "
		worker    = nobody + `sh -c 'echo ready; read a'`
	)
	t.Parallel()
	if out, err := exec.Command("sh", "-c", powerless+nobody+"true").CombinedOutput(); err != nil {
		t.Skipf("needs root and setpriv: %v: %s", err, out)
	}
	s := at(t, server.Addr())
	s.write("job", worker+"; true", 0o600)
	p := s.program("sh", "-c", "exec "+powerless+"$TOOL run --kill-after 0.1 n -- sh job")
	input, err := p.StdinPipe()
	s.must(err)
	s.must(p.Start())
	p.stdout.await(t, "ready")
	p.signal(syscall.SIGTERM)
	p.stderr.await(t, "another user")
	s.run(exitBusy, sh("run -w 0 n", "true")...)
	s.must(input.Close())
	p.exits(128 + 15)
	s.run(0, sh("run -w 0 n", "true")...)
}
