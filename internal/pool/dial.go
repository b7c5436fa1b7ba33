package pool

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
)

var errReplaced = &net.OpError{Op: "dial", Err: errors.New("the connection has been closed")}

type dialFunc = func(context.Context, string, string) (net.Conn, error)

// once lets a dial outlast an interruption, and then gives its socket to spare.
// Otherwise a dial that is slower than the calls are patient would never succeed.
func (c *Conn) once(dial dialFunc, spare func(net.Conn)) dialFunc {
	return func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
		c.mu.Lock()
		again, socket := c.dialled, c.socket
		c.dialled = true
		c.mu.Unlock()
		if again {
			return nil, errReplaced
		}
		if socket == nil {
			c.await()
			defer c.awaited()
			if socket, err = dial(ctx, network, addr); err != nil {
				return nil, err
			}
			if !c.attach(socket) {
				spare(socket)
				return nil, errReplaced
			}
		}
		// Hiding the socket spares go-redis's system call before each use.
		return timed{socket, c}, nil
	}
}

// await notes that a first exchange waits for the network, until awaited is called.
func (c *Conn) await() {
	if !c.Used() {
		c.since.Store(int64(mono.Now()))
	}
}

func (c *Conn) awaited() { c.since.Store(0) }

// Silence returns how long a first exchange has now waited for the network. Time
// in the program's credentials provider or OnConnect does not count.
func (c *Conn) Silence(now mono.Time) time.Duration {
	return now.Sub(cmp.Or(mono.Time(c.since.Load()), now))
}

// A timed socket tells its connection when it waits.
type timed struct {
	net.Conn
	of *Conn
}

func (t timed) Read(b []byte) (int, error) {
	t.of.await()
	defer t.of.awaited()
	return t.Conn.Read(b)
}

func (t timed) Write(b []byte) (int, error) {
	t.of.await()
	defer t.of.awaited()
	return t.Conn.Write(b)
}

func (c *Conn) attach(socket net.Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.socket = socket
	}
	return c.socket != nil
}
