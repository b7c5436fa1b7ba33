package main

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// A link is the way from one run's clients to the cluster. Every contender
// dials through it.
//
// With no delay it hands out plain TCP connections. Otherwise Write copies the
// bytes and returns at once, and a goroutine of that connection sends them when
// the delay has passed. Delays overlap, as on a long cable, so a round trip
// grows and throughput is not capped. Replies, pub/sub messages and replication
// are not delayed. Go's timers can add up to a millisecond in an idle process.
type link struct {
	addrs    []string
	delay    time.Duration
	commands atomic.Int64 // sent so far; counted only where there is a delay
}

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil || l.delay == 0 {
		return conn, err
	}
	// The queue holds more writes than one connection can make within the delay.
	c := &delayedConn{Conn: conn, link: l, queue: make(chan packet, 1024), closed: make(chan struct{})}
	go c.send()
	return c, nil
}

// goRedis returns a client with go-redis's default settings.
func (l *link) goRedis() *redis.ClusterClient {
	return redis.NewClusterClient(&redis.ClusterOptions{Addrs: l.addrs, Dialer: l.dial})
}

type packet struct {
	data []byte
	due  time.Time
}

type delayedConn struct {
	net.Conn
	link   *link
	queue  chan packet
	closed chan struct{}
	once   sync.Once
}

func (c *delayedConn) Write(p []byte) (int, error) {
	// Checked first, since the queue has room even then. rueidis frees a
	// connection only after a write has failed.
	select {
	case <-c.closed:
		return 0, net.ErrClosed
	default:
	}
	select {
	case <-c.closed:
		return 0, net.ErrClosed
	case c.queue <- packet{bytes.Clone(p), time.Now().Add(c.link.delay)}:
		return len(p), nil
	}
}

func (c *delayedConn) send() {
	for {
		select {
		case <-c.closed:
			return
		case p := <-c.queue:
			c.link.commands.Add(countCommands(p.data))
			time.Sleep(time.Until(p.due))
			if _, err := c.Conn.Write(p.data); err != nil {
				_ = c.Close() // the client's next read fails
			}
		}
	}
}

// countCommands counts the lines that open a RESP array, which spares parsing.
// An argument that starts with "*" counts too, as 1 in 256 of rueidislock's tokens do.
func countCommands(p []byte) int64 {
	n := bytes.Count(p, []byte("\n*"))
	if bytes.HasPrefix(p, []byte("*")) {
		n++
	}
	return int64(n)
}

func (c *delayedConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// SyscallConn keeps go-redis's check of pooled connections as it is on plain TCP.
func (c *delayedConn) SyscallConn() (syscall.RawConn, error) {
	return c.Conn.(syscall.Conn).SyscallConn()
}
