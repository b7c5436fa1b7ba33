package batch

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/slot"
	"github.com/redbaton/redbaton/lua"
)

const (
	// minTries lets even a call with no time to spare survive a broken connection.
	minTries = 3
	// maxHops bounds the immediate resends between two failures.
	maxHops    = 6
	maxBackoff = 200 * time.Millisecond
)

// A Call is one command on its way to a primary, through redirects and retries.
// It is used once. Read the results only after it has ended.
type Call struct {
	lua.Command

	// Deadline is when to stop trying again after trouble.
	Deadline mono.Time
	// Patience is how long, past Deadline, the primary may stay silent.
	Patience time.Duration
	// Watcher, if not nil, hears of each failed attempt. It must not block.
	Watcher interface{ Troubled(error) }

	Reply lua.Reply
	Err   error
	// Sent is no later than the sending of the attempt that gave Reply.
	Sent mono.Time
	// Ran is set if some attempt ran or may have.
	Ran bool
	// Unsure is set if some attempt went unanswered, and so may yet run.
	Unsure bool
	// Asked is set if Reply came from a node that does not own the slot yet.
	Asked bool

	done      chan struct{}
	then      func(*Call)
	ask       *node // where the last ASK pointed
	queued    mono.Time
	trouble   atomic.Pointer[error]
	cancelled atomic.Bool
	slot      uint16
	tries     uint16
	hops      uint8
	eval      bool // the server lacks the script
}

// Go sends c. When it ends, then is called, and must not block.
func (r *Router) Go(c *Call, then func(*Call)) {
	c.then = then
	r.start(c)
}

var calls = sync.Pool{New: func() any { return &Call{done: make(chan struct{}, 1)} }}

// NewCall returns a call that [Call.Free] may recycle.
func NewCall(cmd lua.Command, deadline mono.Time, patience time.Duration) *Call {
	c, _ := calls.Get().(*Call)
	c.Command, c.Deadline, c.Patience = cmd, deadline, patience
	return c
}

// Free recycles a call from [NewCall] whose end has been received.
func (c *Call) Free() {
	*c = Call{done: c.done}
	calls.Put(c)
}

// Start sends c, and returns a channel that gets one value when it ends.
func (r *Router) Start(c *Call) <-chan struct{} {
	if c.done == nil {
		c.done = make(chan struct{}, 1)
	}
	r.start(c)
	return c.done
}

func (r *Router) start(c *Call) {
	if r.cluster != nil {
		c.slot = uint16(slot.Of(c.Key))
	}
	r.send(c)
}

// Cancel makes c end without another attempt. One under way may still run.
func (c *Call) Cancel() { c.cancelled.Store(true) }

// Trouble returns the error of the last failed attempt, if any. It may be
// called at any time.
func (c *Call) Trouble() error {
	if err := c.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *Router) send(c *Call) {
	switch {
	case c.cancelled.Load():
		c.end(context.Canceled)
	case c.ask != nil:
		c.ask.enqueue(c)
	default:
		r.route(int(c.slot), c.Key).enqueue(c)
	}
}

func (c *Call) end(err error) {
	c.Err = err
	if c.then != nil {
		c.then(c)
	} else {
		c.done <- struct{}{}
	}
}

// resend tries again at once, after something that is no failure in itself.
func (r *Router) resend(c *Call, why error) {
	if c.hops++; c.hops > maxHops {
		r.retry(c, unavailable(why), true)
		return
	}
	r.send(c)
}

// retry tries again after a pause, or ends the call if its time is up. A spare
// try is worth making past the deadline if the failure came quickly.
func (r *Router) retry(c *Call, err error, spare bool) {
	c.trouble.Store(&err)
	if c.Watcher != nil && !c.cancelled.Load() {
		c.Watcher.Troubled(err)
	}
	c.ask, c.hops = nil, 0
	c.tries = min(c.tries+1, 100)
	pause := min(time.Duration(c.tries-1)*10*time.Millisecond, maxBackoff)
	pause -= rand.N(pause/4 + 1)
	left := c.Deadline.Left()
	switch {
	case r.ctx.Err() != nil:
		c.end(hold.ErrClosed)
	case left > 0:
		time.AfterFunc(min(pause, left), func() { r.send(c) })
	case spare && c.tries < minTries:
		time.AfterFunc(pause, func() { r.send(c) })
	default:
		c.end(err)
	}
}
