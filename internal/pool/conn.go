package pool

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Timeout replaces the client's own, which may be shorter than a WAIT or absent.
const Timeout = 3 * time.Second

var errReplaced = &net.OpError{Op: "dial", Err: errors.New("the connection has been closed")}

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

	// Only whoever has the connection uses these.
	origin origin
	used   bool

	mu      sync.Mutex
	dialled bool
	socket  net.Conn
}

// An origin tells whether a connection is like one that would be made now.
type origin struct {
	models     int // rises when the pool follows another client
	generation int // rises when the address leads to another server
}

func newConn(model Model, o origin) *Conn {
	c := &Conn{origin: o}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.own = newClient(model, func(opt *redis.Options) {
		// The transport interrupts what takes too long, which saves setting deadlines.
		opt.ReadTimeout, opt.WriteTimeout, opt.ContextTimeoutEnabled = -2, -2, false
		opt.ConnMaxIdleTime, opt.ConnMaxLifetime, opt.ConnMaxLifetimeJitter = -1, 0, 0
		opt.Dialer = c.once(opt.Dialer)
	})
	c.hooked = model.WithTimeout(Timeout)
	c.hooked.AddHook(hook{c.own})
	return c
}

type dialFunc = func(context.Context, string, string) (net.Conn, error)

func (c *Conn) once(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		c.mu.Lock()
		again := c.dialled
		c.dialled = true
		c.mu.Unlock()
		if again {
			return nil, errReplaced
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.ctx, cancel)()
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c.mu.Lock()
		c.socket = socket
		c.mu.Unlock()
		if c.ctx.Err() != nil {
			_ = socket.Close()
		}
		// Hiding the socket spares go-redis's system call before each use.
		return struct{ net.Conn }{socket}, nil
	}
}

// Peer returns the address that was reached, or "" if nothing was sent.
func (c *Conn) Peer() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket == nil {
		return ""
	}
	return "at " + c.socket.RemoteAddr().String()
}

// Used reports whether the connection has been in the pool, and so has worked.
func (c *Conn) Used() bool { return c.used }

func (c *Conn) from() origin { return c.origin }

func (c *Conn) join(generation int) { c.origin.generation = generation }

// park reports whether the connection can be used again.
func (c *Conn) park() bool {
	c.used = true
	return c.ctx.Err() == nil
}

// Open reports whether go-redis has not hung up.
func (c *Conn) Open() bool { return c.own.PoolStats().TotalConns > 0 }

// Exchange sends cmds and reads their replies.
func (c *Conn) Exchange(cmds []redis.Cmder) error { return run(c.ctx, c.hooked, cmds) }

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
	c.cancel()
	_ = c.own.Close()
}

// A hook answers HELLO as an old server would. If to is set, it also diverts
// pipelines there.
type hook struct{ to *redis.Client }

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return redis.Nil
		}
		return next(ctx, cmd)
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	if h.to == nil {
		return next
	}
	return func(ctx context.Context, cmds []redis.Cmder) error { return run(ctx, h.to, cmds) }
}
