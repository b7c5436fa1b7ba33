package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/rediserr"
	"github.com/redbaton/redbaton/lua"
)

// A connection that has worked is given up once it is this much later than it
// should be. A firewall may have dropped it in silence.
const lateAfter = 500 * time.Millisecond

// A route is what all the pipelines to one node use.
type route struct {
	router *Router
	node   *node
	pool   *pool.Pool
	watch  *watch
}

// A pipeline is one exchange with a node. While the node lists it as active, the
// inspector may read its calls and interrupt it, but only its carrier moves them on.
type pipeline struct {
	route
	calls     []*Call
	cmds      []*redis.Cmd // one for each call; nil if it was cancelled in time
	backends  []*redis.Cmd // likewise, if the server hides INFO
	wire      []redis.Cmder
	since     mono.Time
	interrupt <-chan struct{}

	conn    atomic.Pointer[pool.Conn]
	cancel  atomic.Pointer[context.CancelFunc] // of discover
	reused  atomic.Bool
	waits   atomic.Int64 // the timeout of its WAIT
	stopped atomic.Bool  // by the inspector

	// These are guarded by node.mu while it is active.
	overdue []*Call // the calls that it was stopped for
	late    bool    // or else only its sender has had it stopped

	sent    mono.Time
	unsent  bool
	err     error // of the pipeline as a whole
	verdict verdict
}

func (p *pipeline) load(calls []*Call, interrupt <-chan struct{}) {
	*p = pipeline{
		route: p.route, calls: append(p.calls[:0], calls...), cmds: p.cmds[:0], wire: p.wire[:0],
		since: mono.Now(), interrupt: interrupt,
	}
}

func (p *pipeline) age(now mono.Time) time.Duration { return now.Sub(p.since) }

// waitsFor returns how long the pipeline may rightly go unanswered.
func (p *pipeline) waitsFor() time.Duration {
	if d := time.Duration(p.waits.Load()); d > 0 {
		return d + lateAfter/2
	}
	return 0
}

// inspect interrupts the exchange if it is late, or some call cannot wait for it.
func (p *pipeline) inspect(now mono.Time, usual time.Duration, overdue, hopeless func(*Call) bool) {
	limit, waited := pool.Timeout, p.age(now)
	if c := p.conn.Load(); p.reused.Load() {
		limit = min(limit, time.Second+lateAfter+4*usual)
	} else if c != nil {
		waited = c.Silence(now)
	}
	for _, c := range p.calls {
		if overdue(c) && !slices.Contains(p.overdue, c) {
			p.overdue = append(p.overdue, c)
		}
	}
	p.late = p.late || waited >= max(limit, p.waitsFor()+lateAfter+usual) || slices.ContainsFunc(p.calls, hopeless)
	select {
	case <-p.interrupt:
	default:
		if !p.late {
			return
		}
	}
	p.stopped.Store(true)
	if c := p.conn.Load(); c != nil {
		c.Interrupt()
	} else if cancel := p.cancel.Load(); cancel != nil {
		(*cancel)()
	}
}

// exchange sends the calls. It returns how long that took, or why there was no reply.
func (p *pipeline) exchange() (time.Duration, error) {
	ctx := context.Background()
	if !p.node.known() {
		return 0, p.discover()
	}
	confirm, handsOver, casual := false, false, true
	for _, c := range p.calls {
		var cmd *redis.Cmd
		if !c.isCancelled() {
			cmd = p.add(ctx, c, c.args())
			confirm, handsOver, casual = confirm || c.Confirm != nil, handsOver || c.HandsOver, casual && c.Casual
		}
		p.cmds = append(p.cmds, cmd)
	}
	if len(p.wire) == 0 {
		return 0, nil
	}

	conn := p.pool.Get()
	p.reused.Store(conn.Used())
	if p.conn.Store(conn); p.stopped.Load() {
		conn.Interrupt()
	}
	if handsOver {
		p.announce(ctx, conn)
	}
	if confirm && p.watch.asksBackends() {
		p.askBackends(ctx)
	}
	var t trailer
	if !casual || !conn.Used() {
		t = p.watch.trailer(conn, confirm)
	}
	p.waits.Store(int64(t.timeout()))
	p.wire = t.appendTo(p.wire)

	p.sent = mono.Now()
	err := conn.Exchange(p.wire)
	took := max(mono.Now().Sub(p.sent), 1)
	if errors.Is(err, pool.ErrAbandoned) {
		return 0, p.fail(conn, t, err)
	}
	// If the handshake was refused, every command has that error, and go-redis has hung up.
	if last := p.wire[len(p.wire)-1]; broken(last) || err != nil && (!rediserr.Replied(err) || !conn.Open()) {
		if i := slices.IndexFunc(p.wire, broken); i >= 0 {
			err = p.wire[i].Err()
		}
		return 0, p.fail(conn, t, err)
	}
	wrote := confirm && p.wrote()
	p.verdict = p.watch.judge(conn, t, wrote, p.sent, p.calls[0].keySlot())
	p.pool.Put(conn, p.sent)
	return took, nil
}

func broken(cmd redis.Cmder) bool { return cmd.Err() != nil && !rediserr.Replied(cmd.Err()) }

func (p *pipeline) add(ctx context.Context, c *Call, args []any) *redis.Cmd {
	if c.asking() {
		p.wire = append(p.wire, redis.NewCmd(ctx, "asking"))
	}
	cmd := redis.NewCmd(ctx, args...)
	p.wire = append(p.wire, cmd)
	return cmd
}

// announce adds the second half of each hand-over, behind one short WAIT.
func (p *pipeline) announce(ctx context.Context, conn *pool.Conn) {
	acks, open := p.watch.standing()
	if !open || !conn.Used() { // a new connection may lead to a server that has restarted
		acks = -1
	}
	if acks > 0 {
		p.wire = append(p.wire, redis.NewCmd(ctx, "wait", acks, lua.HandOverWait.Milliseconds()))
	}
	for i, c := range p.calls {
		if c.HandsOver && p.cmds[i] != nil {
			p.add(ctx, c, append(slices.Clip(c.args()), acks))
		}
	}
}

// wrote reports whether any call has a reply that needs confirming.
func (p *pipeline) wrote() bool {
	for i, c := range p.calls {
		if cmd := p.cmds[i]; cmd != nil && cmd.Err() == nil && c.Confirm != nil && c.Confirm(lua.Reply{Value: cmd.Val()}) {
			return true
		}
	}
	return false
}

// discover is the exchange of a cluster whose nodes are not known yet. go-redis
// cannot be interrupted there, so it runs aside.
func (p *pipeline) discover() error {
	r := p.router // the goroutine may outlast this use of p
	ctx, cancel := r.withCancel()
	defer cancel()
	if p.cancel.Store(&cancel); p.stopped.Load() {
		cancel()
	}
	result := make(chan error, 1)
	r.spawn(func() { result <- r.discover(ctx) })
	select {
	case p.err = <-result:
	case <-ctx.Done():
		p.err = errSilent
	}
	p.unsent = true
	return p.err
}

// fail deals with a broken connection.
func (p *pipeline) fail(conn *pool.Conn, t trailer, err error) error {
	p.err, p.unsent = err, conn.Peer() == "" || rediserr.Of(err) == rediserr.Unsent || rediserr.Replied(err)
	conn.Close()
	p.pool.DrainBefore(p.since)
	if p.stopped.Load() {
		p.err = errSilent
	} else if rediserr.HungUp(err) {
		p.verdict = p.watch.hungUp(conn, t)
	}
	return p.err
}

// settle ends each call, or sends it on.
func (p *pipeline) settle() {
	number := p.router.nextPipeline()
	for i, c := range p.calls {
		switch {
		case p.err != nil && p.verdict.err != nil && c.Confirm != nil:
			c.reject(p.verdict)
		case p.err != nil:
			p.failed(c, p.err)
		case !p.node.known():
			c.resend(errors.New("no node serves the slot"))
		case p.cmds[i] == nil:
			c.End(context.Canceled)
		case p.cmds[i].Err() != nil:
			p.failed(c, p.cmds[i].Err())
		default:
			c.answered(p.cmds[i].Val(), p.sent, position{number, uint16(i)}, p.verdictOn(i))
		}
	}
	clear(p.calls)
	clear(p.cmds)
	clear(p.wire)
	p.conn.Store(nil)
}

// failed deals with a call that got an error.
func (p *pipeline) failed(c *Call, err error) {
	n, r := p.node, p.router
	moved, isMoved := redis.IsMovedError(err)
	ask, isAsk := redis.IsAskError(err)
	class, described := rediserr.Of(err), rediserr.Unavailable(n.describe(err))
	switch {
	case (isMoved || isAsk) && !r.IsCluster():
		c.End(rediserr.Permanent(fmt.Errorf("%w: %s: the server is part of a cluster; use a *redis.ClusterClient", hold.ErrUnavailable, n.address())))
	case isMoved:
		r.moved(c.keySlot(), r.at(moved, n))
		c.redirect(nil, err)
	case isAsk:
		c.redirect(r.at(ask, n), err)
	case class == rediserr.NoScript:
		c.resendSource(err)
	case class == rediserr.Replica:
		n.demoted()
		c.resend(n.describe(err))
	case class >= rediserr.Denied && !r.hasWorked():
		if class != rediserr.BadKey && strings.HasPrefix(fmt.Sprint(c.Args[0]), "eval") && !p.unsent && !redis.IsAuthError(err) {
			described = rediserr.Unavailable(n.describe(fmt.Errorf("locks need Lua scripts, and the server refuses one: %w", err)))
		}
		c.End(rediserr.Permanent(described))
	case class == rediserr.BadKey:
		c.End(described)
	default:
		if !p.unsent && (class == rediserr.Unanswered || class == rediserr.Unknown) {
			c.Ran, c.Unsure = true, true
		}
		if class == rediserr.Unknown {
			p.pool.Drain() // the connection's credentials may have expired
		}
		if errors.Is(err, errSilent) && !p.late {
			c.resend(err) // Redis has not failed, so the sender must hear of no trouble
			return
		}
		r.refresh(n)
		c.retry(described, !slices.Contains(p.overdue, c))
	}
}
