//go:build unix && !linux

package child

import "syscall"

// Only Linux can be told to end a command when this process is killed.

func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func tie(int) (untie func()) { return func() {} }

func adoptOrphans() {}
