package local

import "github.com/redbaton/redbaton/internal/mono"

// A Place is one goroutine in a queue.
type Place[K comparable, L any] struct {
	queue  *queue[K, L]
	waiter waiter[L]
}

// A waiter is the queue's record of a place.
type waiter[L any] struct {
	prev, next *waiter[L]
	taker      Taker[L] // nil if it needs a lease of its own
	ready      chan struct{}
	role       Role
	queued     bool
	troubled   mono.Time
	ticket     int64 // of the process, when it became the leader
}

func (p *Place[K, L]) start(q *queue[K, L], taker Taker[L]) *waiter[L] {
	*p = Place[K, L]{queue: q, waiter: waiter[L]{taker: taker}}
	return &p.waiter
}

// Ready delivers when the goroutine's role has changed.
func (p *Place[K, L]) Ready() <-chan struct{} { return p.waiter.ready }

// An Order is what a goroutine finds when it stops waiting.
type Order struct {
	Role     Role
	Trouble  error     // that the leader is riding out
	Troubled mono.Time // since when, if the goroutine has been sent on alone for that
}

// Order returns what to do next. If nothing has changed, it leaves the queue.
func (p *Place[K, L]) Order() Order { return p.queue.stopWaiting(&p.waiter) }

// Ticket returns the rank in Redis that a leader has inherited, or 0 for none.
func (p *Place[K, L]) Ticket() int64 { return p.waiter.ticket }

// Refused notes a refusal. A leader gives its ticket, and a try goes back to waiting.
func (p *Place[K, L]) Refused(ticket int64) { p.queue.refuse(&p.waiter, ticket) }

// Troubled notes what the leader is up against, or nil once that has passed.
func (p *Place[K, L]) Troubled(err error) { p.queue.noteTrouble(&p.waiter, err) }

// Leave is for a try that was not refused, or a leader that got nothing. If that
// was for trouble, troubled is when it began.
func (p *Place[K, L]) Leave(troubled mono.Time) { p.queue.leave(&p.waiter, troubled) }

// Granted ends a leader's wait. It returns the turn that has begun, or nil if
// the lease is not to be passed on. The place must not be used again.
func (p *Place[K, L]) Granted(lease L) *Turn[L] { return p.queue.grant(&p.waiter, lease) }
