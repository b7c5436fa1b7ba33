package local

import (
	"sync"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
)

// A queue is the goroutines that want one key.
type queue[K comparable, L any] struct {
	all        *Queues[K, L]
	maxTrouble time.Duration

	mu      sync.Mutex
	key     K
	mode    Mode
	listed  bool        // under its key; a turn may outlive that
	founder Place[K, L] // most queues never have another
	places  int         // that may still be in use

	first, last *waiter[L]
	led         bool
	turn        *Turn[L] // that keeps the next from leading
	timer       *time.Timer

	// ticket outlasts a leader that gives up. The next is the oldest caller, with
	// little time left, and from the back of the queue might never be served.
	ticket    int64
	refused   bool // the leader has been
	contended bool // so has everyone since the last leader that was not

	trouble  error // that the leader is riding out
	troubled mono.Time
}

func (q *queue[K, L]) start(key K, mode Mode) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.key, q.mode, q.listed, q.ticket, q.contended = key, mode, true, 0, false
}

func (q *queue[K, L]) idle() bool { return q.listed && !q.led && q.turn == nil && q.first == nil }

// unlock is for the changes that may leave the queue idle.
func (q *queue[K, L]) unlock() {
	idle := q.idle()
	if q.mu.Unlock(); idle {
		q.all.drop(q)
	}
}

// retire ends a queue that is idle. It is reusable if nothing can still refer to it.
func (q *queue[K, L]) retire() (key K, idle, reusable bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.idle() {
		return key, false, false
	}
	if key, q.key, q.listed = q.key, key, false; q.places == 0 {
		q.founder = Place[K, L]{} // or a spare queue would keep a hold from being collected
	}
	return key, true, q.places == 0
}

func (q *queue[K, L]) join(taker Taker[L]) (*Place[K, L], Role) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.founder
	if q.places++; q.places > 1 {
		p = new(Place[K, L])
	}
	w := p.start(q, taker)
	if t := q.turn; t != nil && q.first == nil {
		if q.mode == Shared && t.serve(taker) {
			return p, Served
		}
		if q.mode == Shared && !t.isRest() || t.timeLeft() <= 0 {
			q.clear()
		}
	}
	switch {
	case !q.led && q.turn == nil && q.next() == nil:
		q.led, w.role, w.ticket = true, Lead, q.ticket
		return p, Lead
	case q.mode == Permits && !q.contended && q.next() == nil:
		w.role = Try
	}
	w.ready, w.queued = make(chan struct{}, 1), true
	if w.prev = q.last; q.last == nil {
		q.first = w
	} else {
		q.last.next = w
	}
	q.last = w
	q.alarm()
	return p, w.role
}

func (q *queue[K, L]) rest(d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.led {
		q.clear()
		q.turn = &Turn[L]{ends: mono.Now().Add(d)}
		q.setTimer()
	}
}

func (q *queue[K, L]) stopWaiting(w *waiter[L]) Order {
	q.mu.Lock()
	defer q.unlock()
	if w.role == Wait {
		q.remove(w)
		w.role = Alone
	}
	return Order{w.role, q.trouble, w.troubled}
}

func (q *queue[K, L]) refuse(w *waiter[L], ticket int64) {
	q.mu.Lock()
	defer q.unlock()
	if q.contended = true; w.role == Lead {
		q.ticket, q.refused = ticket, true
		return
	}
	if w.role = Wait; !q.led {
		q.advance()
	}
}

func (q *queue[K, L]) noteTrouble(w *waiter[L], err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch now := mono.Now(); {
	case w.role != Lead: // its last request has outlived it
		return
	case q.trouble == nil:
		q.troubled = now
	case err != nil && now.Sub(q.troubled) >= q.maxTrouble:
		q.scatter(q.troubled) // the leader may have more patience than they
	}
	q.trouble = err
}

func (q *queue[K, L]) leave(w *waiter[L], troubled mono.Time) {
	q.mu.Lock()
	defer q.unlock()
	if q.remove(w); w.role == Lead {
		if q.led = false; troubled != 0 {
			q.scatter(troubled)
		}
	}
	if w.role = Alone; !q.led && q.turn == nil {
		q.advance()
	}
}

func (q *queue[K, L]) grant(w *waiter[L], lease L) *Turn[L] {
	q.mu.Lock()
	defer q.unlock()
	w.role, q.led, q.ticket, q.contended = Alone, false, 0, q.refused
	if w.taker == nil || q.mode != Shared && q.first == nil {
		if q.advance(); q.places == 1 {
			q.places = 0
		}
		return nil
	}
	t := newTurn(q, lease)
	if q.mode == Permits {
		q.advance()
		// There was room at once, so there may be more. One round trip finds out.
		for other, n := q.next(), 0; other != nil && !q.contended && n < TurnGrants; other, n = q.next(), n+1 {
			q.order(other, Try)
		}
		return t
	}
	q.clear()
	q.turn = t
	for more := q.mode == Shared; more; {
		more = q.serveNext(t)
	}
	if q.mode == Shared && q.first != nil {
		q.advance()
	}
	q.alarm()
	return t
}

func (q *queue[K, L]) pass(t *Turn[L]) bool {
	q.mu.Lock()
	defer q.unlock()
	return (q.turn == t || q.mode == Permits) && q.serveNext(t)
}

func (q *queue[K, L]) end(t *Turn[L]) {
	q.mu.Lock()
	defer q.unlock()
	if q.turn == t {
		q.advance()
	}
}

// The methods from here on need q.mu.

// next returns the first goroutine that only waits.
func (q *queue[K, L]) next() *waiter[L] {
	w := q.first
	for w != nil && w.role != Wait {
		w = w.next
	}
	return w
}

func (q *queue[K, L]) remove(w *waiter[L]) {
	if !w.queued {
		return
	}
	if w.prev == nil {
		q.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		q.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.prev, w.next, w.queued = nil, nil, false
}

func (q *queue[K, L]) order(w *waiter[L], role Role) {
	if w.role = role; role != Try {
		q.remove(w)
	}
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (q *queue[K, L]) serveNext(t *Turn[L]) bool {
	w := q.next()
	if w == nil || !t.serve(w.taker) {
		return false
	}
	q.order(w, Served)
	return true
}

// scatter has each waiter ride out trouble for itself, not one after another.
func (q *queue[K, L]) scatter(troubled mono.Time) {
	for w := q.next(); w != nil; w = q.next() {
		w.troubled = troubled
		q.order(w, Alone)
	}
}

// clear forgets the turn and the last leader's trouble.
func (q *queue[K, L]) clear() {
	if q.timer != nil {
		q.timer.Stop()
	}
	q.turn, q.timer, q.trouble, q.refused = nil, nil, nil, false
}

// advance lets the next goroutine lead.
func (q *queue[K, L]) advance() {
	q.clear()
	if w := q.next(); w != nil {
		q.led, w.ticket = true, q.ticket
		q.order(w, Lead)
	}
}

// alarm sees to it that a turn with goroutines behind it ends on time.
func (q *queue[K, L]) alarm() {
	if q.turn != nil && q.timer == nil && q.first != nil {
		q.setTimer()
	}
}

func (q *queue[K, L]) setTimer() {
	t := q.turn
	q.timer = time.AfterFunc(t.timeLeft(), func() { q.end(t) })
}
