package dial

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// prompt is well under go-redis's 5 s timeouts, and ample on a busy machine.
const prompt = 2 * time.Second

// dialRetries is how long go-redis takes to give up on a refused port.
const dialRetries = 400 * time.Millisecond

// mustOpen opens addrs, checks the kind of client, and writes through it.
func mustOpen[C redis.UniversalClient](t *testing.T, addrs string) C {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), prompt)
	defer cancel()
	opened, err := Open(ctx, addrs)
	if err != nil {
		t.Fatalf("Open(%q): %v", addrs, err)
	}
	t.Cleanup(func() { _ = opened.Close() })
	cancel() // the client outlives the context of Open
	client, ok := opened.(C)
	if !ok {
		t.Fatalf("Open(%q) = %T, want %T", addrs, opened, client)
	}
	if err := client.Set(t.Context(), "dial:key", 1, time.Minute).Err(); err != nil {
		t.Fatalf("SET through %q: %v", addrs, err)
	}
	return client
}

// mustFail checks that addrs fails promptly, for cause, and shows no password.
func mustFail(t *testing.T, addrs, cause string, hopeless bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), prompt)
	defer cancel()
	client, err := Open(ctx, addrs)
	if err == nil {
		_ = client.Close()
		t.Fatalf("Open(%q) succeeded, want an error with %q", addrs, cause)
	}
	if !strings.Contains(err.Error(), cause) || errors.Is(err, ErrAddress) != hopeless {
		t.Errorf("Open(%q): got %q, want %q and ErrAddress %t", addrs, err, cause, hopeless)
	}
	if strings.Contains(err.Error(), "s3cr3t") {
		t.Errorf("Open(%q) shows the password: %v", addrs, err)
	}
}

// serve runs handle on each connection to the returned address.
func serve(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				handle(conn)
				_ = conn.Close()
			})
		}
	})
	// Handlers run until the client hangs up, so a leaked socket blocks this.
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return l.Addr().String()
}

func neverAnswer(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

// answerAll returns a handler that sends text in reply to anything.
func answerAll(text string) func(net.Conn) {
	return func(conn net.Conn) {
		for buf := make([]byte, 4096); ; {
			if _, err := conn.Read(buf); err != nil {
				return
			}
			_, _ = io.WriteString(conn, text)
		}
	}
}

// deadAddr returns a loopback address that refuses connections.
func deadAddr(t *testing.T) string {
	m := miniredis.RunT(t)
	defer m.Close()
	return m.Addr()
}

func TestMiniredisIsStandaloneAndCostsTwoCommands(t *testing.T) {
	m := miniredis.RunT(t)
	client := mustOpen[*redis.Client](t, m.Addr())
	if _, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error {
		return p.Get(t.Context(), "dial:key").Err()
	}); err != nil {
		t.Fatal(err)
	}
	if conns, cmds := m.TotalConnectionCount(), m.CommandCount(); conns != 1 || cmds != 4 {
		t.Errorf("%d connections and %d commands, want 1 and 4: HELLO, PING, SET, GET", conns, cmds)
	}
}

func TestRefusedPortIsTriedOnce(t *testing.T) {
	addr := deadAddr(t)
	start := time.Now()
	_, err := Open(t.Context(), addr)
	if took := time.Since(start); !errors.Is(err, syscall.ECONNREFUSED) || took >= dialRetries {
		t.Errorf("got %v after %v, want a refusal at once", err, took)
	}
	mustFail(t, "redis://:s3cr3t@"+addr, addr, false)
}

func TestPasswordReadAsPortIsNotShown(t *testing.T) {
	_, port, _ := net.SplitHostPort(deadAddr(t))
	_, err := Open(t.Context(), "redis://:"+port)
	if err == nil || !strings.Contains(err.Error(), "address 1") || strings.Contains(err.Error(), port) {
		t.Errorf("got %v, want an error that hides %s", err, port)
	}
}

func TestPasswordReadAsHostIsNotShown(t *testing.T) {
	lookup := &net.OpError{Op: "dial", Err: &net.DNSError{Name: "s3cr3t", IsNotFound: true}}
	if got := explain(lookup, &config{}, "").Error(); got != "no such host" {
		t.Errorf("got %q", got)
	}
}

func TestOpenEndsWithItsContext(t *testing.T) {
	for _, form := range []string{"redis://ADDR", "rediss://ADDR", "redis+sentinel://ADDR/m"} {
		ctx, cancel := context.WithCancel(t.Context())
		addr := serve(t, func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 1))
			cancel()
			neverAnswer(conn)
		})
		start := time.Now()
		_, err := Open(ctx, strings.Replace(form, "ADDR", addr, 1))
		if took := time.Since(start); !errors.Is(err, context.Canceled) || took > prompt {
			t.Errorf("%s: got %v after %v", form, err, took)
		}
		cancel()
	}
}

func TestSilenceIsNotTheContextsDeadline(t *testing.T) {
	addr := serve(t, neverAnswer) + "?read_timeout=50ms"
	mustFail(t, addr, "no answer in time", false)
	if _, err := Open(t.Context(), "rediss://"+addr+"&dial_timeout=50ms"); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want an error other than the context's", err)
	}
}

func TestStandaloneServerCannotBeListed(t *testing.T) {
	a, b := miniredis.RunT(t).Addr(), miniredis.RunT(t).Addr()
	for _, other := range []string{b, deadAddr(t), serve(t, neverAnswer)} {
		mustFail(t, other+","+a, "list it alone", true)
	}
	mustOpen[*redis.Client](t, a+",redis://"+a)
}

func TestOddServers(t *testing.T) {
	web := serve(t, answerAll("HTTP/1.1 400 Bad Request s3cr3t\r\n\r\n"))
	mustFail(t, "redis://:s3cr3t@"+web, "does not speak the Redis protocol", true)
	mustFail(t, "rediss://"+web, "does not speak TLS", true)
	mustFail(t, web+","+deadAddr(t), "refused", false)

	echo := serve(t, answerAll("-ERR unknown command 'auth', with args beginning with: 's3cr3t'\r\n"))
	mustFail(t, "redis://:s3cr3t-and-more@"+echo, "unknown command 'auth'", false)
	full := serve(t, answerAll("-ERR max number of clients reached\r\n"))
	mustFail(t, full, "max number of clients", false)
}
