// Package pool keeps the connections to one address.
//
// They are made with a borrowed client's dialer, credentials and hooks, but not in
// its pool, because the transport must know when one is new: a new one may lead to
// a server that has restarted. So a [Conn] is never dialled again.
//
// A connection is idle, or with one user, who puts it back or closes it. When the
// address leads to another server, the generation rises, and older connections are
// closed as they come back. A dial that its user did not wait for goes on, and
// gives an idle connection that has yet to be used.
package pool

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/mono"
)

// idleFor is how long connections are kept after their last use.
const idleFor = 5 * time.Minute

// A Pool has the idle connections of one node.
type Pool struct {
	closing context.Context

	mu     sync.Mutex
	model  Model // the program's own value, which == may panic on
	origin origin
	idle   []idler
	shared *redis.Client
	timer  *time.Timer
	proven mono.Time // when a connection first worked
	used   bool      // since the timer was set
	closed bool
}

type idler struct {
	conn   *Conn
	worked mono.Time
}

// New returns an empty Pool, whose dials end with closing.
func New(closing context.Context, model Model) *Pool { return &Pool{closing: closing, model: model} }

func (p *Pool) untilClosed(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.closing, cancel)()
		return dial(ctx, network, addr)
	}
}

// Get returns the connection that was used last, or a new one. It closes those
// that the model's options retire.
func (p *Pool) Get() *Conn {
	for now := mono.Now(); ; {
		p.mu.Lock()
		last, model, proven := len(p.idle)-1, p.model, p.proven
		if last < 0 {
			p.mu.Unlock()
			return p.Fresh()
		}
		i := p.idle[last]
		p.idle = p.idle[:last]
		p.mu.Unlock()
		opt := model.Options()
		retired := exceeds(now.Sub(i.worked), opt.ConnMaxIdleTime) || exceeds(i.conn.age(now), opt.ConnMaxLifetime)
		// No generation tells of a server that was replaced before the first was seen.
		if !retired && !i.conn.dialledBefore(proven) {
			return i.conn
		}
		i.conn.Close()
	}
}

func exceeds(d, limit time.Duration) bool { return limit > 0 && d >= limit }

// Fresh returns a new connection, which is dialled at its first use.
func (p *Pool) Fresh() *Conn {
	p.mu.Lock()
	model, o := p.model, p.origin
	p.mu.Unlock()
	return newConn(p, model, o, mono.Now(), nil)
}

// Follow has connections run the hooks of go-redis's client of the node, if the
// node was found before go-redis had one.
func (p *Pool) Follow(rdb *redis.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now, _ := p.model.(*redis.Client); now != rdb {
		p.model = rdb
		p.origin.models++
	}
}

// Current reports whether c is known to lead where a new connection would.
func (p *Pool) Current(c *Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return c.from().generation == p.origin.generation
}

// Put takes back a connection that has answered what was sent at worked.
func (p *Pool) Put(c *Conn, worked mono.Time) {
	c.markUsed()
	p.keep(c, worked)
}

// keep takes a late connection only if there is no other, or they would pile up.
func (p *Pool) keep(c *Conn, worked mono.Time) {
	p.mu.Lock()
	if c.Used() && p.proven == 0 {
		p.proven = mono.Now()
	}
	keep := c.from() == p.origin && !p.closed && c.reusable() && (c.Used() || len(p.idle) == 0)
	if keep {
		p.used, p.idle = true, append(p.idle, idler{c, worked})
		if p.timer == nil {
			p.timer = time.AfterFunc(idleFor, p.expire)
		}
	}
	p.mu.Unlock()
	if !keep {
		c.Close()
	}
}

func (p *Pool) expire() {
	p.mu.Lock()
	used := p.used
	if p.used = false; used && !p.closed {
		p.timer.Reset(idleFor)
	} else {
		p.timer = nil
	}
	p.mu.Unlock()
	if !used {
		p.Drain()
	}
}

// Drain closes the idle connections.
func (p *Pool) Drain() { p.DrainBefore(mono.Never) }

// DrainBefore closes the idle connections that have not worked since t. What
// broke one has usually broken them all, but dialling anew for those that are
// merely slow would make a busy client slower still.
func (p *Pool) DrainBefore(t mono.Time) {
	var stale []*Conn
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(i idler) bool {
		if i.worked < t {
			stale = append(stale, i.conn)
		}
		return i.worked < t
	})
	p.mu.Unlock()
	for _, c := range stale {
		c.Close()
	}
}

// Renew closes every connection but keep, which may be nil. Those in use are
// closed when they come back.
func (p *Pool) Renew(keep *Conn) {
	p.mu.Lock()
	if p.origin.generation++; keep != nil {
		keep.join(p.origin.generation)
	}
	shared := p.shared
	if !p.closed {
		p.shared = nil
	}
	p.mu.Unlock()
	p.Drain()
	if shared != nil {
		_ = shared.Close()
	}
}

// Client returns an ordinary client, for subscriptions and questions.
func (p *Pool) Client() *redis.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shared == nil {
		if p.shared = newClient(p.model, func(*redis.Options) {}); p.closed {
			_ = p.shared.Close() // it has no connections yet
		}
	}
	return p.shared
}

// Close closes the connections. Whoever still gets one has it for one use.
func (p *Pool) Close() {
	p.mu.Lock()
	if p.closed = true; p.timer != nil {
		p.timer.Stop()
	}
	p.mu.Unlock()
	p.Renew(nil)
}
