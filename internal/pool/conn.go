package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/rediserr"
)

// Timeout replaces the client's own, which may be shorter than a WAIT or absent.
const Timeout = 3 * time.Second

// ErrAbandoned ends an exchange that go-redis has not returned from. It may still
// write to the commands, so they must not be read.
var ErrAbandoned = errors.New("the exchange was interrupted")

// A Model is the borrowed client, whose options and hooks connections get.
type Model interface {
	WithTimeout(time.Duration) *redis.Client
	Options() *redis.Options
}

// newClient returns a client that resends nothing and speaks RESP2, which needs no
// HELLO. Some proxies hang up on that, and Codis breaks its other clients.
func newClient(model Model, adjust func(*redis.Options)) *redis.Client {
	opt := *model.Options()
	opt.Protocol, opt.DisableIdentity, opt.PushNotificationProcessor = 2, true, nil
	opt.ClientSideCache, opt.ClientSideCacheConfig, opt.CommandMetadata = nil, nil, nil
	opt.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	opt.MaxRetries, opt.DialerRetries, opt.ContextTimeoutEnabled = -1, 1, true
	opt.MinIdleConns, opt.PipelineMinIdleConns, opt.PipelinePoolSize, opt.MaxActiveConns = 0, 0, -1, 0
	opt.ReadTimeout, opt.WriteTimeout, opt.PoolSize = Timeout, Timeout, 8
	if onConnect := opt.OnConnect; onConnect != nil {
		opt.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
			return onConnect(context.WithValue(ctx, inOnConnect{}, true), conn)
		}
	}
	adjust(&opt)
	rdb := redis.NewClient(&opt)
	rdb.AddHook(hook{})
	return rdb
}

// A Conn is one connection, which is never dialled again.
type Conn struct {
	own    *redis.Client
	hooked *redis.Client // runs the borrowed client's hooks, and then own
	ctx    context.Context
	cancel context.CancelFunc
	born   mono.Time
	state  atomic.Int32 // an abandoned exchange may still read it
	since  atomic.Int64 // until it is used, when the dial, read or write under way began, or 0
	origin origin       // only for whoever has the connection

	mu      sync.Mutex
	dialled bool
	socket  net.Conn
}

// The states of a Conn.
const (
	fresh = iota // it is dialled for its first exchange
	late         // its socket was dialled for an earlier connection
	used         // it has been in the pool
)

// An origin tells whether a connection is like one that would be made now.
type origin struct {
	models     int // rises when the pool follows another client
	generation int // rises when the address leads to another server
}

// newConn returns a connection over socket, or if that is nil, over one that is dialled at its first use.
func newConn(p *Pool, model Model, o origin, born mono.Time, socket net.Conn) *Conn {
	c := &Conn{origin: o, socket: socket, born: born}
	if socket != nil {
		c.state.Store(late)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.own = newClient(model, func(opt *redis.Options) {
		// The transport interrupts what takes too long, which saves setting deadlines.
		opt.ReadTimeout, opt.WriteTimeout, opt.ContextTimeoutEnabled = -2, -2, false
		opt.ConnMaxIdleTime, opt.ConnMaxLifetime, opt.ConnMaxLifetimeJitter = -1, 0, 0
		// It carries only pipelines, so it has the buffers that go-redis gives those.
		opt.ReadBufferSize = cmp.Or(max(opt.PipelineReadBufferSize, 0), max(opt.ReadBufferSize, redis.DefaultPipelineBufferSize))
		opt.WriteBufferSize = cmp.Or(max(opt.PipelineWriteBufferSize, 0), max(opt.WriteBufferSize, redis.DefaultPipelineBufferSize))
		opt.Dialer = c.once(p.untilClosed(opt.Dialer), func(socket net.Conn) { p.keep(newConn(p, model, o, born, socket), mono.Now()) })
	})
	c.hooked = model.WithTimeout(Timeout)
	c.hooked.AddHook(hook{c.own})
	return c
}

// Peer returns the address that was reached, or "" if nothing was sent.
func (c *Conn) Peer() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket == nil {
		return ""
	}
	if addr := c.socket.RemoteAddr(); addr != nil {
		return "at " + addr.String()
	}
	return fmt.Sprint("unknown at ", c.born) // so that no two pass for one server
}

// Used reports whether the connection has been in the pool, and so has worked.
func (c *Conn) Used() bool { return c.state.Load() == used }

// Fresh reports whether the connection was dialled for its present exchange.
func (c *Conn) Fresh() bool { return c.state.Load() == fresh }

// dialledBefore reports whether c is a late connection, not yet used, from before t.
func (c *Conn) dialledBefore(t mono.Time) bool { return c.state.Load() == late && c.born < t }

func (c *Conn) age(now mono.Time) time.Duration { return now.Sub(c.born) }

func (c *Conn) from() origin { return c.origin }

func (c *Conn) join(generation int) { c.origin.generation = generation }

func (c *Conn) markUsed() { c.state.Store(used) }

func (c *Conn) reusable() bool { return c.ctx.Err() == nil }

// Open reports whether go-redis has not hung up.
func (c *Conn) Open() bool { return c.own.PoolStats().TotalConns > 0 }

// Exchange sends cmds and reads their replies.
func (c *Conn) Exchange(cmds []redis.Cmder) error {
	if c.Used() {
		return run(c.ctx, c.hooked, cmds)
	}
	// The handshake calls the program's credentials provider, which may take no context.
	result, own := make(chan error, 1), slices.Clone(cmds)
	go func() { result <- run(c.ctx, c.hooked, own) }()
	select {
	case err := <-result:
		return err
	case <-c.ctx.Done():
		return ErrAbandoned
	}
}

func run(ctx context.Context, rdb *redis.Client, cmds []redis.Cmder) error {
	pipe := rdb.Pipeline()
	_ = pipe.BatchProcess(ctx, cmds...) // it only queues
	_, err := pipe.Exec(ctx)
	return err
}

// Interrupt makes an exchange fail at once. It may be called at any time.
func (c *Conn) Interrupt() {
	c.cancel()
	c.mu.Lock()
	socket := c.socket
	c.mu.Unlock()
	if socket != nil {
		go socket.Close() // with TLS it writes, and may block
	}
}

// Retire keeps the connection from being used again.
func (c *Conn) Retire() { c.cancel() }

// Close closes the connection.
func (c *Conn) Close() {
	if c.cancel(); c.state.Load() == late {
		c.Interrupt() // go-redis may never have had the socket
	}
	_ = c.own.Close()
}

// inOnConnect marks the context of the program's own commands.
type inOnConnect struct{}

// A hook answers go-redis's HELLO as an old server would. If to is set, it also
// diverts pipelines there.
type hook struct{ to *redis.Client }

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" && ctx.Value(inOnConnect{}) == nil {
			return redis.Nil
		}
		err := next(ctx, cmd)
		if cmd.Name() == "auth" && rediserr.NeedsNoPassword(err) { // HELLO would have been accepted
			cmd.SetErr(nil)
			return nil
		}
		return err
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	if h.to == nil {
		return next
	}
	return func(ctx context.Context, cmds []redis.Cmder) error { return run(ctx, h.to, cmds) }
}
