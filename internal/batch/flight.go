package batch

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/lua"
)

// A flight is one pipeline. While it flies it touches no Call, because inspect
// may take those away and send them elsewhere.
type flight struct {
	calls   []*Call
	dropped []*Call // cancelled before they were sent
	orders  []order
	cmds    []*redis.Cmd // one for each call
	wire    []redis.Cmder
	confirm bool // some call may need acknowledgement

	sent    mono.Time
	heard   bool
	broke   error // why there was no reply
	err     error // of the flight as a whole
	unacked error // why writes do not count, if they do not
}

type order struct {
	args   []any
	asking bool
}

// once keeps go-redis from resending the pipeline that it is part of.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func (f *flight) load(calls []*Call) {
	*f = flight{calls: f.calls[:0], orders: f.orders[:0], cmds: f.cmds[:0], wire: f.wire[:0]}
	for _, c := range calls {
		if c.cancelled.Load() {
			f.dropped = append(f.dropped, c)
			continue
		}
		o := order{c.Args, c.ask != nil}
		if c.eval {
			o.args = c.WithSource()
		}
		f.calls, f.orders = append(f.calls, c), append(f.orders, o)
		f.confirm = f.confirm || c.Confirm != nil
	}
}

func (f *flight) fly(ctx context.Context, n *node) {
	// These are in no list that inspect reads.
	for _, c := range f.dropped {
		c.end(context.Canceled)
	}
	if len(f.orders) == 0 {
		return
	}
	if n.rdb == nil {
		f.err = n.router.discover(ctx)
		f.broke = f.err
		return
	}

	for i, o := range f.orders {
		if o.asking {
			f.wire = append(f.wire, redis.NewCmd(ctx, "asking"))
		}
		cmd := redis.NewCmd(ctx, o.args...)
		f.cmds, f.wire = append(f.cmds, cmd), append(f.wire, cmd)
		if i == 0 {
			f.wire[len(f.wire)-1] = once{cmd}
		}
	}
	pipe := n.rdb.Pipeline()
	_ = pipe.BatchProcess(ctx, f.wire...) // it only queues
	var ack acknowledgement
	f.confirm = f.confirm && n.router.Ack
	if f.confirm {
		ack = n.request(ctx, pipe)
	}

	f.sent = mono.Now()
	_, err := pipe.Exec(ctx)
	if !answered(err) {
		f.broke = err
	}
	f.heard = f.broke == nil
	if err != nil && f.cmds[0].Err() == nil && f.cmds[0].Val() == nil {
		f.err = err // the handshake failed, and no command knows
	} else if f.confirm {
		f.unacked = n.judge(ctx, ack)
	}
}

// land ends each call, or sends it on.
func (f *flight) land(n *node) {
	for i, c := range f.calls {
		switch {
		case f.err != nil:
			n.fail(c, f.err)
		case n.rdb == nil:
			n.router.resend(c, errors.New("no node serves the slot"))
		case hungUp(f.cmds[i].Err()) && c.Confirm != nil && IsPermanent(f.unacked):
			c.Ran = true
			c.end(f.unacked)
		case f.cmds[i].Err() != nil:
			n.fail(c, f.cmds[i].Err())
		default:
			c.Reply, c.Sent, c.Ran, c.Asked = lua.Reply{Value: f.cmds[i].Val()}, f.sent, true, c.ask != nil
			n.settle(c, f.unacked)
		}
	}
	clear(f.calls)
	clear(f.orders)
	clear(f.cmds)
	clear(f.wire)
}

// settle deals with a call that Redis has run.
func (n *node) settle(c *Call, unacked error) {
	r := n.router
	switch {
	case unacked == nil || c.Confirm == nil:
		c.end(nil)
	case errors.Is(unacked, errDemoted):
		// Even a refusal is suspect: it was read from a replica.
		r.refresh(n)
		r.retry(c, unavailable(unacked), true)
	case !c.Confirm(c.Reply):
		c.end(nil)
	case errors.Is(unacked, errRecounted):
		r.resend(c, unacked)
	case IsPermanent(unacked):
		c.end(unacked)
	default:
		// A primary that its replicas do not hear may have been replaced.
		r.refresh(n)
		r.retry(c, unacked, !errors.Is(unacked, hold.ErrNotReplicated))
	}
}

// fail deals with a call that got an error.
func (n *node) fail(c *Call, err error) {
	r := n.router
	moved, isMoved := redis.IsMovedError(err)
	ask, isAsk := redis.IsAskError(err)
	switch {
	case (isMoved || isAsk) && r.cluster == nil:
		c.end(permanent{unavailable(n.describe(errors.New("the server is part of a cluster; use a *redis.ClusterClient")))})
	case isMoved:
		c.ask = nil
		r.slots.set(int(c.slot), int(c.slot), r.at(moved, n))
		r.refresh(nil)
		r.resend(c, err)
	case isAsk:
		c.ask = r.at(ask, n)
		r.resend(c, err)
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		c.eval = true
		r.resend(c, err)
	case !transient(err), errors.Is(err, redis.ErrClosed) && n == r.first:
		c.end(permanent{unavailable(n.describe(err))})
	default:
		if errors.Is(err, redis.ErrClosed) {
			r.forget(n)
		}
		if !answered(err) && !unsent(err) && n.rdb != nil {
			c.Ran, c.Unsure = true, true
		}
		r.refresh(n)
		r.retry(c, unavailable(n.describe(err)), true)
	}
}
