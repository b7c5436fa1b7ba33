package cluster_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/redbaton/redbaton"
)

const roleVariable = "REDBATON_TEST_ROLE"

// A role is the main function of a child process. It reports by printing lines.
// ctx ends when the test process does.
type role func(ctx context.Context, open func(...redbaton.Option) (*redbaton.Client, error), args []string) error

var roles = map[string]role{}

// defineRole is for initialising a package variable. It returns name.
func defineRole(name string, r role) string {
	roles[name] = r
	return name
}

func playRole(name string) int {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	address, prefix, args := os.Args[1], os.Args[2], os.Args[3:]
	open := func(opts ...redbaton.Option) (*redbaton.Client, error) {
		return redbaton.Open(ctx, address, append([]redbaton.Option{redbaton.WithPrefix(prefix)}, opts...)...)
	}
	if err := roles[name](ctx, open, args); err != nil {
		fmt.Println("error:", err)
		return 1
	}
	return 0
}

// A process is this test binary, playing a role.
type process struct {
	site  *site
	cmd   *exec.Cmd
	lines <-chan string // closed when it ends
}

// process starts a child, which is killed when the test ends.
func (s *site) process(role string, args ...string) *process {
	s.tb.Helper()
	self, err := os.Executable()
	must(s.tb, err)
	cmd := exec.CommandContext(s.tb.Context(), self, append([]string{s.address(), s.prefix}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), s.tb.Output()
	_, err = cmd.StdinPipe()
	must(s.tb, err)
	out, err := cmd.StdoutPipe()
	must(s.tb, err)
	must(s.tb, cmd.Start())

	lines := make(chan string, 1024)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(out); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	s.tb.Cleanup(func() {
		for range lines { // draining lets the reader end
		}
		_ = cmd.Wait() // it was killed
	})
	return &process{s, cmd, lines}
}

// expect fails the test unless the next line is want.
func (p *process) expect(want string) {
	p.site.tb.Helper()
	if got := receive(p.site.tb, p.lines); got != want {
		p.site.tb.Fatalf("the process printed %q, want %q", got, want)
	}
}

func (p *process) signal(sig syscall.Signal) {
	p.site.tb.Helper()
	must(p.site.tb, p.cmd.Process.Signal(sig))
}
