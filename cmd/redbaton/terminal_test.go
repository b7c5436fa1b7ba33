//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/redbaton/redbaton/hold"
)

// A console is a program on a terminal of its own. All it shows is in stdout.
type console struct {
	*proc
	keys *os.File
}

func (s *site) onTerminal(p *proc) console {
	s.Helper()
	p.Stdout, p.Stderr = nil, nil
	keys, err := pty.Start(p.Cmd)
	s.must(err)
	s.Cleanup(func() { keys.Close() })
	go io.Copy(&p.stdout, keys) //nolint:errcheck // it ends with an error when the program does
	return console{p, keys}
}

// shell starts one with job control.
func (s *site) shell() console {
	p := s.program("bash", "--norc", "--noprofile", "--noediting", "+o", "history", "-i")
	return s.onTerminal(p)
}

func (c console) press(keys string) {
	c.t.Helper()
	if _, err := c.keys.WriteString(keys); err != nil {
		c.t.Fatal(err)
	}
}

func (c console) shows(pattern string) {
	c.t.Helper()
	c.stdout.await(c.t, pattern)
}

func TestCommandUsesTheTerminalAndGivesItBack(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"alone":           `$TOOL run n -- sh -c 'read a; echo "got $a"'`,
		"in a pipeline":   `$TOOL run n -- sh -c 'read a; echo "got $a"' | cat`,
		"through its tty": `$TOOL run n -- sh -c 'read a </dev/tty; echo "got $a"' </dev/null`,
		"after a failure": `echo >bare; chmod +x bare; $TOOL run n -- ./bare; read a; echo "got $a"`,
	} {
		t.Run(name, func(t *testing.T) {
			s := onServer(t)
			c := s.onTerminal(s.program("sh", "-c", script+`; read b; echo "then $b"`))
			c.press("one\n")
			c.shows("got one")
			c.press("two\n")
			c.shows("then two")
			c.exits(0)
		})
	}
}

func TestCommandThatCatchesCtrlCKeepsTheLock(t *testing.T) {
	s := onServer(t)
	c := s.onTerminal(s.tool(sh("run n", `trap 'echo INT >>signals' INT; echo $$ >pid; until [ -e signals ]; do sleep 0.05; done; read a`)...))
	s.awaitPID()
	c.press("\x03")
	s.awaitLines("signals", 1)
	s.run(exitBusy, sh("run -w 0 n", "true")...)
	c.press("\n")
	if c.exits(0); s.read("signals") != "INT\n" {
		t.Errorf("the command noted %q", s.read("signals"))
	}
}

func TestCtrlCEndsTheCommandAndFreesTheLock(t *testing.T) {
	s := onServer(t)
	c := s.onTerminal(s.tool(sh("run n", idle)...))
	s.awaitPID()
	c.press("\x03")
	c.exits(130)
	s.run(0, sh("run -w 0 n", "true")...)
}

func TestLockOutlastsTheCleanUpAfterCtrlC(t *testing.T) {
	s := onServer(t)
	s.write("job", `sh -c '`+idle+`' & wait`, 0o600) // "&" makes the child ignore SIGINT
	c := s.shell()
	c.press("for i in 1 2; do $TOOL run --kill-after 1 n -- sh job; done\n")
	pid := s.awaitPID()
	c.press("\x03")
	s.lock("n")
	if state := stateOf(pid); state != "Z" {
		t.Errorf("the lock was free with the command's child in state %s", state)
	}
	c.press("echo status $?\n")
	c.shows("status 130")
}

func TestCtrlCEndsTheLoopOrScriptAround(t *testing.T) {
	t.Parallel()
	const loop = `for i in 1 2; do $TOOL run n -- sh -c "echo \$\$ >>pid; exec sleep 60"`
	for name, line := range map[string]string{
		"loop":       loop + "; done",
		"redirected": loop + " >out; done",
		"script":     "bash -c '" + loop + "; done'",
	} {
		t.Run(name, func(t *testing.T) {
			s := onServer(t)
			c := s.shell()
			c.press(line + "\n")
			s.awaitPID()
			c.press("\x03")
			s.awaitState(hold.RWMutex, "n", 0, 0)
			c.press("echo status $?\n")
			c.shows("status 130")
		})
	}
}

func TestKilledCommandLeavesTheTerminalsModesAsTheyWere(t *testing.T) {
	s := onServer(t)
	s.onTerminal(s.program("sh", "-c", `a=$(stty -g); $TOOL run n -- sh -c 'stty raw -echo; kill -KILL $$'; [ $? = 137 ] && [ "$a" = "$(stty -g)" ]`)).exits(0)
}

func TestCtrlZSuspendsAndFgResumes(t *testing.T) {
	t.Parallel()
	for name, rest := range map[string]string{"alone": "", "in a pipeline": " | cat"} {
		t.Run(name, func(t *testing.T) {
			s := onServer(t)
			s.must(s.program("mkfifo", "fifo").Run())
			c := s.shell()
			c.press(`$TOOL run n -- sh -c 'echo $$ >pid; read a <fifo; read a; echo "got $a"'` + rest + "\n")
			pid := s.awaitPID()
			c.press("\x1a")
			c.shows("Stopped")
			s.awaitProcess(pid, "T")
			c.press("fg\n")
			s.must(s.program("sh", "-c", "echo >fifo").Run())
			c.press("one\n")
			c.shows("got one")
			s.awaitState(hold.Mutex, "n", 0, 0)
		})
	}
}

func TestPipelineStoppedForTheTerminalStopsTheCommandToo(t *testing.T) {
	s := onServer(t)
	s.must(s.program("mkfifo", "fifo").Run())
	c := s.shell()
	c.press(`set -b; $TOOL run n -- sh -c 'echo $$ >pid; read a <fifo' | sh -c 'until [ -s pid ]; do sleep 0.05; done; read a </dev/tty; echo "got $a"' &` + "\n")
	s.awaitProcess(s.awaitPID(), "T")
	c.shows("Stopped")
	c.press("fg\none\n")
	c.shows("got one")
	s.must(s.program("sh", "-c", "echo >fifo").Run())
	s.awaitState(hold.Mutex, "n", 0, 0)
}

func TestToolIsNotStoppedWhileItsCommandRunsOn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args   string
		sig    syscall.Signal
		status int
	}{
		"run TTOU":  {"run n", syscall.SIGTTOU, 128 + 15},
		"cron TSTP": {"cron --grace 0.1 n @every1s", syscall.SIGTSTP, 0},
		"cron TTIN": {"cron --grace 0.1 n @every1s", syscall.SIGTTIN, 0},
		"cron TTOU": {"cron --grace 0.1 n @every1s", syscall.SIGTTOU, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := onServer(t)
			p := s.tool(sh(c.args, idle)...)
			p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // a session's first group is never stopped
			s.must(p.Start())
			s.awaitPID()
			p.signal(c.sig)
			p.signal(syscall.SIGTERM) // which a stopped tool would not act on
			p.exits(c.status)
		})
	}
}

func TestCommandSuspendedPastItsLeaseNeverRunsAgain(t *testing.T) {
	s := onServer(t)
	c := s.shell()
	c.press(`$TOOL run --watchdog 3 n -- sh -c 'trap "echo >woke" TERM CONT; echo $$ >pid; read a'` + "\n")
	s.awaitPID()
	c.press("\x1a")
	c.shows("Stopped")
	s.lock("n")
	c.press("fg; echo status $?\n")
	c.shows("status 79")
	if s.read("woke") != "" {
		t.Error("the command ran while another had the lock")
	}
}

func TestWaitOnATerminalNamesTheHolder(t *testing.T) {
	s := onServer(t)
	h := s.lock("n")
	c := s.onTerminal(s.tool("run", "n", "--", "true"))
	c.shows(fmt.Sprintf(`waiting for n, held by \S+ \(pid %d\)`, os.Getpid()))
	s.must(h.Release(s.Context()))
	c.exits(0)
}

func TestReleaseAsksAndRemovesOnlyWhomItShowed(t *testing.T) {
	onBoth(t, func(s *site) {
		ask := func() console {
			c := s.onTerminal(s.tool("release", "n"))
			c.shows(fmt.Sprintf(`(?s)pid %d.*\[y/N\]`, os.Getpid()))
			return c
		}
		first := s.lock("n")
		for _, no := range []string{"\n", "n\n", "\x04"} {
			c := ask()
			c.press(no)
			c.exits(exitFailure)
		}
		c := ask()
		s.must(first.Release(s.Context()))
		s.lock("n")
		c.press("y\n")
		c.exits(0)
		s.run(exitBusy, sh("run -w 0 n", "true")...)

		c = ask()
		c.press(" YES \n")
		c.exits(0)
		s.run(0, sh("run -w 0 n", "true")...)
	})
}
