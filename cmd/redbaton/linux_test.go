//go:build linux

package main

import (
	"os"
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
