package redbaton_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, got, want error, mention string) {
	t.Helper()
	if !errors.Is(got, want) || !strings.Contains(got.Error(), mention) {
		t.Errorf("got error %v, want %v that mentions %q", got, want, mention)
	}
}

func nothing(context.Context) error { return nil }

func TestViewRefusesWhatCannotVary(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: "unused.invalid:1"})
	defer rdb.Close()
	c, err := redbaton.New(rdb)
	must(t, err)
	defer c.Close(t.Context())
	for mention, opt := range map[string]redbaton.Option{
		"WithPrefix": redbaton.WithPrefix("p:"), "WithReplicaAck": redbaton.WithReplicaAck(true), "WithMinReplicas": redbaton.WithMinReplicas(1),
		"WithEvictionCheck": redbaton.WithEvictionCheck(false), "WithLogger": redbaton.WithLogger(nil),
		"WithTracerProvider": redbaton.WithTracerProvider(nil), "WithMeterProvider": redbaton.WithMeterProvider(nil),
		"WithSpanNames": redbaton.WithSpanNames(strings.ToLower), "watchdog's lease": redbaton.WithWatchdog(0),
	} {
		_, err := c.With(redbaton.WithLabel("fine"), opt)
		wantErr(t, err, redbaton.ErrInvalid, mention)
	}
}

func TestBadOptionIsNamedBeforeAnyIO(t *testing.T) {
	for mention, opts := range map[string][]redbaton.Option{
		"watchdog's lease is 0s":   {redbaton.WithWatchdog(0)},
		"watchdog's lease is 30ns": {redbaton.WithWatchdog(30)},
		"366 days":                 {redbaton.WithWatchdog(1<<63 - 1)},
		"maximum hold":             {redbaton.WithMaxHold(-time.Second)},
		"prefix is empty":          {redbaton.WithPrefix("")},
		"limit is 256":             {redbaton.WithPrefix(strings.Repeat("p", 257))},
		"UTF-8":                    {redbaton.WithPrefix("\xff")},
		"hash tag":                 {redbaton.WithPrefix("app{:")},
		"minimum of replicas":      {redbaton.WithMinReplicas(-1)},
		"contradicts":              {redbaton.WithMinReplicas(1), redbaton.WithReplicaAck(false)},
		"label is 257":             {redbaton.WithLabel(strings.Repeat("l", 257))},
		"WithSpanNames":            {redbaton.WithSpanNames(nil)},
	} {
		_, err := redbaton.Open(t.Context(), "", opts...)
		wantErr(t, err, redbaton.ErrInvalid, mention)
	}
}

func TestNewRefusesUnsafeClients(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for mention, rdb := range map[string]redis.UniversalClient{
		"two holders":   ring,
		"client is nil": nil,
		"is nil":        (*redis.ClusterClient)(nil),
		"pass a":        struct{ redis.UniversalClient }{ring},
	} {
		_, err := redbaton.New(rdb)
		wantErr(t, err, redbaton.ErrInvalid, mention)
	}
}

func TestNewBorrowsAndDoesNoIO(t *testing.T) {
	server, proxy := testbed.Start(t, testbed.StartServer), testbed.StartProxy(t)
	opt := server.Options()
	opt.Dialer = proxy.Dial
	rdb := redis.NewClient(opt)
	defer rdb.Close()

	// A program's own wrapper, which == would panic on, and nil where there is a default.
	type wrapper struct {
		*redis.Client
		_ []string
	}
	rb, err := redbaton.New(wrapper{Client: rdb}, nil, redbaton.WithLogger(nil), redbaton.WithTracerProvider(nil), redbaton.WithMeterProvider(nil))
	must(t, err)
	m := rb.Mutex("a")
	if n := proxy.Stats().Accepted; n != 0 {
		t.Errorf("%d connections before the first call", n)
	}
	must(t, m.Do(t.Context(), nothing))
	must(t, rb.Close(t.Context()))
	must(t, rdb.Ping(t.Context()).Err())
}

func TestOpenTellsItsFailuresApart(t *testing.T) {
	server := testbed.Start(t, testbed.StartServer, testbed.WithPassword("right"))
	_, err := redbaton.Open(t.Context(), "http://"+server.Addr())
	wantErr(t, err, redbaton.ErrInvalid, "address")

	_, err = redbaton.Open(t.Context(), "redis://:hunter2@"+server.Addr())
	wantErr(t, err, redbaton.ErrUnavailable, "password")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the password is in %q", err)
	}

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = redbaton.Open(cancelled, "redis://:right@"+server.Addr())
	wantErr(t, err, context.Canceled, "")

	rb, err := redbaton.Open(t.Context(), " REDIS://:right@"+server.Addr()+", ")
	must(t, err)
	must(t, rb.Mutex("a").Do(t.Context(), nothing))
	must(t, rb.Close(t.Context()))
	testbed.Eventually(t, func(ctx context.Context) error {
		if list := server.Client().ClientList(ctx).Val(); strings.Count(list, "\n") != 1 {
			return errors.New("connections are left: " + list)
		}
		return nil
	})
}

func TestAnotherModuleNeedsNoTestDependency(t *testing.T) {
	server, dir := testbed.Start(t, testbed.StartServer), t.TempDir()
	root, err := os.Getwd()
	must(t, err)
	for _, name := range []string{"go.mod", "go.sum", "testdata/consumer/main.go"} {
		text, err := os.ReadFile(name)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), text, 0o600))
	}
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		out, err := cmd.Output()
		must(t, err)
		return string(out)
	}
	// Starting from this module's requirements keeps the test off the network.
	run("mod", "edit", "-module=example.com/consumer", "-require="+redbaton.ScopeName+"@v0.0.0", "-replace="+redbaton.ScopeName+"="+root)

	if got := run("run", ".", server.Addr()); got != "locked\n" {
		t.Errorf("the program printed %q", got)
	}
	compiled := run("list", "-deps", ".")
	for _, unwanted := range []string{"miniredis", "testcontainers", "testbed", "goleak", "porcupine", "cobra", "otel/sdk", "\ntesting\n"} {
		if strings.Contains(compiled, unwanted) {
			t.Errorf("the program compiles %q", unwanted)
		}
	}
}
