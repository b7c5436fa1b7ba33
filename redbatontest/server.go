// Package redbatontest runs redbaton on a server inside the process, for unit
// tests and demos. The server is miniredis. It runs
// the same scripts as Redis does, but has no replicas and is far slower.
//
//	rb := redbatontest.New(t)
//
// Inside [synctest.Test], the server and its clients live on the bubble's clock,
// so leases expire, windows end and ticks come with no real wait:
//
//	synctest.Test(t, func(t *testing.T) {
//		server := redbatontest.NewServer(t)
//		rb := server.Client()
//		...
//		server.Advance(time.Hour)
//	})
package redbatontest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/inspect"
	"github.com/redbaton/redbaton/internal/lock"
)

// New returns a client of a new server. Both are closed when the test ends.
func New(tb testing.TB, opts ...redbaton.Option) *redbaton.Client {
	tb.Helper()
	return NewServer(tb).Client(opts...)
}

// A Server is an [Embedded] server that belongs to one test, and fails that test
// if something goes wrong. It is safe for concurrent use.
type Server struct {
	*Embedded
	tb testing.TB

	mu      sync.Mutex
	clients []*redbaton.Client
}

// NewServer starts a server that is closed when the test ends. One that is made in
// a synctest bubble has no port, and is for that bubble alone.
func NewServer(tb testing.TB) *Server {
	tb.Helper()
	if inBubble() {
		e := startInMemory()
		tb.Cleanup(func() {
			e.Close()
			time.Sleep(time.Minute) // a bubble must end empty, so whatever is between two tries gets to notice
		})
		return &Server{Embedded: e, tb: tb}
	}
	e, err := Start()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(e.Close)
	return &Server{Embedded: e, tb: tb}
}

// Client returns a new client, which stands for one process. It is closed when
// the test ends, with no wait for holds that the test has left.
func (s *Server) Client(opts ...redbaton.Option) *redbaton.Client {
	s.tb.Helper()
	c, err := s.connect(opts)
	if err != nil {
		s.tb.Fatal(err)
	}
	s.tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = c.Close(ctx) // it only reports those holds
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = append(s.clients, c)
	return c
}

func (s *Server) connect(opts []redbaton.Option) (*redbaton.Client, error) {
	if !s.inMemory {
		return redbaton.Open(context.Background(), s.addr, opts...)
	}
	// A wait for a full pool would take a timer that go-redis shares between bubbles.
	rdb := redis.NewClient(&redis.Options{
		Addr: "127.0.0.1:0", Dialer: s.dial, PoolSize: 1024, Protocol: 2, DisableIdentity: true,
	})
	s.tb.Cleanup(func() { _ = rdb.Close() })
	return redbaton.New(rdb, opts...)
}

// Addr returns the server's address. It fails the test in a synctest bubble.
func (s *Server) Addr() string {
	s.tb.Helper()
	if s.inMemory {
		s.tb.Fatal("redbatontest: a server in a synctest bubble has no address, since a socket would stop the bubble's clock; use Server.Client")
	}
	return s.addr
}

// Advance lets d pass for the server, its clients and the rest of the test, and
// returns once all that this sets off is done or blocked. Fixed leases expire,
// windows end and ticks run, while holds under the watchdog are renewed.
//
// It fails the test unless the server was made inside [synctest.Test]. Nothing
// else can move the timers of the clients, and of the code that uses them.
func (s *Server) Advance(d time.Duration) {
	s.tb.Helper()
	switch {
	case !s.inMemory:
		s.tb.Fatal("redbatontest: Advance needs a fake clock: wrap the test in synctest.Test(t, func(t *testing.T) { ... }), and make the server inside it")
	case d < 0:
		s.tb.Fatalf("redbatontest: Advance(%v): time cannot go back", d)
	}
	synctest.Sleep(d)
}

// inBubble relies on a bubble's clock having no monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading
}

// Lose takes away every hold on name, of any kind. For clients from
// [Server.Client], the held contexts have ended with cause ErrLost when it
// returns. It fails the test if there is no such hold.
func (s *Server) Lose(name string) {
	s.tb.Helper()
	s.mu.Lock()
	clients := slices.Clone(s.clients)
	s.mu.Unlock()

	// All holders are found first, to spare whoever is granted after them.
	ctx := inspect.AtOnce(context.Background())
	var removals []func(context.Context) error
	for _, c := range clients {
		java, _ := c.With(redbaton.WithRedisson()) // the option is one that may vary
		for _, c := range []*redbaton.Client{c, java} {
			for _, kind := range lock.Kinds {
				state, _ := c.State(ctx, kind, name) // a closed client has no holds
				for _, h := range state.Holders {
					removals = append(removals, func(ctx context.Context) error { return c.ForceRelease(ctx, kind, name, h.ID) })
				}
			}
		}
	}
	if len(removals) == 0 {
		s.tb.Errorf("redbatontest: found no hold on %q", name)
	}
	// Every client ends its own holds first, so that no held context is still live
	// when the next holder is granted.
	for _, ctx := range []context.Context{inspect.Locally(ctx), ctx} {
		for _, remove := range removals {
			if err := remove(ctx); err != nil {
				s.tb.Errorf("redbatontest: losing %q: %v", name, err)
			}
		}
	}
}

// Up ends an outage that [Embedded.Down] began.
func (s *Server) Up() {
	s.tb.Helper()
	if err := s.Embedded.Up(); err != nil {
		s.tb.Error(err)
	}
}
