//go:build unix

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/testbed"
)

// The tests run the built tool, on servers that they share unless they break them.
var (
	binary  string
	server  *testbed.Node
	cluster *testbed.Cluster
)

func TestMain(m *testing.M) {
	logging.Disable()
	if err := withFixtures(func() { m.Run() }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withFixtures(run func()) error {
	dir, err := os.MkdirTemp("", "redbaton-tool")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "redbaton")

	var (
		wg   sync.WaitGroup
		errs [3]error
	)
	wg.Go(func() {
		if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
			errs[0] = fmt.Errorf("building the tool: %w\n%s", err, out)
		}
	})
	wg.Go(func() { server, errs[1] = testbed.StartServer(context.Background()) })
	wg.Go(func() {
		cluster, errs[2] = testbed.StartCluster(context.Background(), testbed.WithNodeTimeout(15*time.Second))
	})
	wg.Wait()
	if errs[1] == nil {
		defer server.Close()
	}
	if errs[2] == nil {
		defer cluster.Close()
	}
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	run()
	return nil
}

// A site is a deployment, with a prefix and a directory of one test's own.
type site struct {
	*testing.T
	addr, prefix, dir string
}

func at(t *testing.T, addr string) *site {
	return &site{t, addr, "t" + rand.Text()[:8] + ":", t.TempDir()}
}

func onServer(t *testing.T) *site {
	t.Parallel()
	return at(t, server.Addr())
}

func onBoth(t *testing.T, test func(*site)) {
	t.Parallel()
	for name, addr := range map[string]string{"standalone": server.Addr(), "cluster": strings.Join(cluster.Addrs(), ",")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(at(t, addr))
		})
	}
}

// behindProxy returns the same site, reached through a new proxy.
func (s *site) behindProxy() (*site, *testbed.Proxy) {
	proxy, far := testbed.StartProxy(s.T), *s
	var err error
	far.addr, err = proxy.Listen(s.addr)
	s.must(err)
	return &far, proxy
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) client(opts ...redbaton.Option) *redbaton.Client {
	s.Helper()
	rb, err := redbaton.Open(s.Context(), s.addr, append(opts, redbaton.WithPrefix(s.prefix))...)
	s.must(err)
	s.Cleanup(func() { _ = rb.Close(s.Context()) }) // which has ended, so holds are left to expire
	return rb
}

// lock holds a mutex from this process.
func (s *site) lock(name string) *hold.Hold {
	s.Helper()
	_, h, err := s.client().Mutex(name).Lock(s.Context())
	s.must(err)
	return h
}

func (s *site) awaitState(kind hold.Kind, name string, holders, waiters int) {
	s.Helper()
	rb := s.client()
	testbed.Eventually(s, func(ctx context.Context) error {
		state, err := rb.State(ctx, kind, name)
		if err == nil && (len(state.Holders) != holders || len(state.Waiters) != waiters) {
			err = fmt.Errorf("the state is %+v; want %d holders and %d waiters", state, holders, waiters)
		}
		return err
	})
}

func (s *site) read(file string) string {
	data, _ := os.ReadFile(filepath.Join(s.dir, file)) // a missing file is empty
	return string(data)
}

func (s *site) write(file, text string, mode os.FileMode) {
	s.must(os.WriteFile(filepath.Join(s.dir, file), []byte(text), mode))
}

// awaitLines waits until a file has n lines or more.
func (s *site) awaitLines(file string, n int) (lines []string) {
	s.Helper()
	testbed.Eventually(s, func(context.Context) error {
		text := s.read(file)
		if lines = strings.Split(strings.TrimSuffix(text, "\n"), "\n"); strings.Count(text, "\n") < n {
			return fmt.Errorf("%s has %q; want %d lines", file, text, n)
		}
		return nil
	})
	return lines
}

func (s *site) awaitPID() int {
	s.Helper()
	pid, err := strconv.Atoi(s.awaitLines("pid", 1)[0])
	s.must(err)
	return pid
}

// stateOf returns the letter by which ps knows a process's state. An orphan may stay a zombie.
func stateOf(pid int) string {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[0]
	}
	if syscall.Kill(pid, 0) != nil {
		return "Z"
	}
	out, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return (strings.TrimSpace(string(out)) + "Z")[:1]
}

func (s *site) awaitProcess(pid int, state string) {
	s.Helper()
	testbed.Eventually(s, func(context.Context) error {
		if got := stateOf(pid); got != state {
			return fmt.Errorf("process %d is in state %s, not %s", pid, got, state)
		}
		return nil
	})
}

// A stream is output that may be read while it is written.
type stream struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buf.Write(p)
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buf.String()
}

func (s *stream) await(tb testing.TB, pattern string) {
	tb.Helper()
	testbed.Eventually(tb, func(context.Context) error {
		if text := s.String(); !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("no %#q in %q", pattern, text)
		}
		return nil
	})
}

// A proc is a run of the tool, in a session of its own.
type proc struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr stream
}

func (s *site) program(path string, args ...string) *proc {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	p := &proc{Cmd: exec.CommandContext(ctx, path, args...), t: s.T}
	p.Dir, p.Env = s.dir, append(os.Environ(), "REDIS_URL="+s.addr, "TOOL="+binary+" --prefix "+s.prefix)
	p.Stdout, p.Stderr, p.WaitDelay = &p.stdout, &p.stderr, time.Second
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	s.Cleanup(func() {
		cancel()
		_ = p.Wait() // most have been waited for
	})
	return p
}

func (s *site) tool(args ...string) *proc {
	return s.program(binary, slices.Concat([]string{"--prefix", s.prefix}, args)...)
}

func (s *site) start(args ...string) *proc {
	s.Helper()
	p := s.tool(args...)
	s.must(p.Start())
	return p
}

// run returns standard output.
func (s *site) run(status int, args ...string) string {
	s.Helper()
	return s.start(args...).exits(status).stdout.String()
}

func (p *proc) exits(status int) *proc {
	p.t.Helper()
	if _ = p.Wait(); p.ProcessState.ExitCode() != status {
		p.t.Fatalf("%q: %v, want status %d\nstdout: %s\nstderr: %s", p.Args[1:], p.ProcessState, status, &p.stdout, &p.stderr)
	}
	return p
}

func (p *proc) signal(sig os.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

func (p *proc) says(patterns ...string) {
	p.t.Helper()
	matches(p.t, p.stderr.String(), patterns...)
}

func matches(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %#q in:\n%s", pattern, text)
		}
	}
}

// sh returns the end of a command line that runs a script.
func sh(front, script string) []string {
	return append(strings.Fields(front), "--", "sh", "-c", script)
}

const (
	// idle notes its pid, and waits to be ended.
	idle = `echo $$ >>pid; exec sleep 60`
	// stubborn has a child that notes its pid and each SIGTERM, and outlives them.
	stubborn = `sh -c 'trap "echo TERM >>signals" TERM; n=$(seq 60); echo $$ >>pid; for i in $n; do sleep 1 & wait; done' & wait`
)
