package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/lua"
)

// A Call is one command on its way to a primary, through redirects and retries.
// Its exported fields are a message: the sender fills in the first group, and
// reads the second only after the call has ended.
type Call struct {
	lua.Command

	// Deadline is when to stop trying again after trouble.
	Deadline mono.Time
	// Patience is how long, past Deadline, the primary may stay silent.
	Patience time.Duration
	// Watcher, if not nil, hears of each failed attempt. It must not block.
	Watcher Watcher
	// Then, if not nil, is called when the call ends, and must not block. If it
	// reports that it has sent the call again, the call has not ended after all.
	Then func(*Call) (resent bool)
	// Inline is set if the sender will only wait, and so may do the I/O itself.
	// It is interrupted soon after Interrupt is closed.
	Inline    bool
	Interrupt <-chan struct{}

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

	router    *Router
	pool      *sync.Pool // nil if it is not to be recycled
	done      chan struct{}
	ask       *node // where the last ASK pointed
	queued    mono.Time
	heldSince mono.Time
	position  position
	trouble   atomic.Pointer[error]
	cancelled atomic.Bool
	slot      uint16
	tries     uint16
	hops      uint8
	eval      bool // the server lacks the script
	heard     bool // only the sender uses it
}

// A Watcher hears of trouble.
type Watcher interface{ Troubled(error) }

// A position is where in which pipeline a call last ran.
type position struct {
	pipeline uint32
	index    uint16
}

// NewCall returns a call that can be waited for.
func NewCall(cmd lua.Command, deadline mono.Time, patience time.Duration) *Call {
	return &Call{Command: cmd, Deadline: deadline, Patience: patience, done: make(chan struct{}, 1)}
}

// PooledCall is NewCall for a call that [Call.Free] returns to pool, with its
// channel. A pool is for one client, since a channel must stay in its synctest bubble.
func PooledCall(pool *sync.Pool, cmd lua.Command, deadline mono.Time, patience time.Duration) *Call {
	c, ok := pool.Get().(*Call)
	if !ok {
		c = NewCall(cmd, deadline, patience)
	}
	c.Command, c.Deadline, c.Patience, c.pool = cmd, deadline, patience, pool
	return c
}

// Free is for a call whose Done has delivered, and that is not used again.
func (c *Call) Free() {
	if pool := c.pool; pool != nil {
		*c = Call{done: c.done}
		pool.Put(c)
	}
}

// Done delivers when the call has ended: once, or after [Call.Heard] always.
func (c *Call) Done() <-chan struct{} {
	if c.heard {
		return ended
	}
	return c.done
}

var ended = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Heard notes that Done has delivered, and returns the call's error.
func (c *Call) Heard() error {
	c.heard = true
	return c.Err
}

// End is for whatever carries the call.
func (c *Call) End(err error) {
	c.Err = err
	if resent := c.Then != nil && c.Then(c); !resent && c.done != nil {
		c.done <- struct{}{}
	}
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

// Followed reports whether c is known to have run behind other on one connection.
func (c *Call) Followed(other *Call) bool {
	return c.position.pipeline == other.position.pipeline && c.position.index > other.position.index
}
