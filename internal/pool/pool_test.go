package pool

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/mono"
)

const dialTime = 4 * time.Second

// A counted socket is one of a number that are open.
type counted struct {
	net.Conn
	open   *atomic.Int32
	closed atomic.Bool
}

func (c *counted) Close() error {
	if !c.closed.Swap(true) {
		c.open.Add(-1)
	}
	return nil
}

// withSlowDials gives a pool and its open sockets, and checks that Close leaves none.
func withSlowDials(t *testing.T, test func(t *testing.T, p *Pool, open *atomic.Int32)) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int32
		model := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", Dialer: func(context.Context, string, string) (net.Conn, error) {
			time.Sleep(dialTime)
			open.Add(1)
			return &counted{open: &open}, nil
		}})
		defer model.Close()
		p := New(t.Context(), model)
		test(t, p, &open)
		p.Close()
		if synctest.Wait(); open.Load() != 0 {
			t.Errorf("%d sockets are left open", open.Load())
		}
	})
}

// giveUp leaves a dial under way.
func giveUp(t *testing.T, p *Pool) {
	c := p.Fresh()
	defer c.Close()
	time.AfterFunc(time.Second, c.Interrupt)
	if err := c.Exchange([]redis.Cmder{redis.NewCmd(t.Context(), "ping")}); !errors.Is(err, ErrAbandoned) && !errors.Is(err, context.Canceled) {
		t.Errorf("the exchange ended with %v", err)
	}
}

func TestOneLateConnectionIsKeptAndIsNoEvidence(t *testing.T) {
	withSlowDials(t, func(t *testing.T, p *Pool, open *atomic.Int32) {
		for range 10 {
			giveUp(t, p)
		}
		synctest.Sleep(dialTime)
		c := p.Get()
		defer c.Close()
		if open.Load() != 1 || c.Fresh() || c.Used() {
			t.Errorf("%d sockets are open; the next is fresh: %t, used: %t", open.Load(), c.Fresh(), c.Used())
		}
	})
}

func TestLateConnectionCannotLeadBackToAnEarlierServer(t *testing.T) {
	for name, moveOn := range map[string]func(*Pool){
		"another has replaced it": func(p *Pool) { p.Renew(nil) },
		"another was seen first": func(p *Pool) {
			p.Put(p.Fresh(), mono.Now())
			p.Get().Close()
		},
	} {
		withSlowDials(t, func(t *testing.T, p *Pool, _ *atomic.Int32) {
			giveUp(t, p)
			moveOn(p)
			synctest.Sleep(dialTime)
			c := p.Get()
			if !c.Fresh() {
				t.Errorf("%s: the late connection is used", name)
			}
			c.Close()
		})
	}
}
