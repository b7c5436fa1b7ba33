package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed/history"
	"github.com/redbaton/redbaton/rjob"
	"github.com/redbaton/redbaton/rlatch"
)

// Every workload runs under each of these hash tags, which start on different
// shards. So any fault of a node or a slot hits every kind of object.
var faultTags = []string{"{a}", "{b}", "{c}"}

const (
	faultPermits = 4
	faultReaders = 1 << 20 // the limit that stands for a read-write lock in a history
	faultWindow  = time.Minute
)

// A witness hears what actors see.
type witness interface {
	granted(work string)
	ended(work string, h *history.Hold)
	anomaly(text string)
}

// An actor is one goroutine that uses one kind of object, over and over.
type actor struct {
	*redbaton.Client
	witness
	rand  *rand.Rand
	id    int32
	tag   string
	work  string // the workload's name and the tag
	pause time.Duration
}

var faultWorkloads = []struct {
	name       string
	goroutines int // for each client and tag; an eighth of that in a run with pauses
	step       func(*actor, context.Context)
}{
	{"hot", 16, func(a *actor, ctx context.Context) { a.mutex(ctx, a.Mutex(a.work), 0) }},
	{"fair", 1, func(a *actor, ctx context.Context) { a.mutex(ctx, a.FairMutex(a.work), 0) }},
	{"slow", 1, func(a *actor, ctx context.Context) { a.mutex(ctx, a.Mutex(a.work), 700*time.Millisecond) }},
	{"alone", 16, (*actor).uncontended},
	{"multi", 1, (*actor).multi},
	{"rw", 3, (*actor).readWrite},
	{"semaphore", 2, (*actor).semaphore},
	{"latch", 1, (*actor).latch},
	{"once", 1, (*actor).once},
	{"lead", 1, (*actor).lead},
	{"job", 1, (*actor).job},
}

// playAll runs every workload on one client until ctx ends. Each actor rests
// for up to pause between steps.
func playAll(ctx context.Context, c *redbaton.Client, w witness, id int32, seed uint64, pause time.Duration) {
	var wg sync.WaitGroup
	seeds := rand.New(rand.NewPCG(seed, uint64(id)))
	for _, tag := range faultTags {
		for _, load := range faultWorkloads {
			n := load.goroutines
			if pause > 0 {
				n = max(n/8, 1)
			}
			for range n {
				a := &actor{c, w, rand.New(rand.NewPCG(seeds.Uint64(), 0)), id, tag, load.name + tag, pause}
				wg.Go(func() {
					for linger(ctx, a.upTo(pause)) {
						load.step(a, ctx)
					}
				})
			}
		}
	}
	wg.Wait()
}

// linger lets d pass, and reports whether ctx outlasted it.
func linger(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}

func (a *actor) oneIn(n int) bool { return a.rand.IntN(n) == 0 }

func (a *actor) upTo(d time.Duration) time.Duration {
	return time.Duration(a.rand.Int64N(int64(d) + 1))
}

// stay returns how long to hold: mostly a moment, and now and then through a renewal.
func (a *actor) stay() time.Duration {
	switch {
	case a.oneIn(500):
		return a.upTo(600 * time.Millisecond)
	case a.oneIn(8):
		return a.upTo(2 * time.Millisecond)
	}
	return 0
}

func (a *actor) ask(object string, weight, limit int32) *history.Hold {
	return &history.Hold{Object: object, Client: a.id, Weight: weight, Limit: limit, Asked: history.Now()}
}

// A tryLock is TryLock or one of its like.
type tryLock func(ctx context.Context, wait, lease time.Duration) (context.Context, *redbaton.Hold, error)

type tryLocker interface {
	TryLock(ctx context.Context, wait, lease time.Duration) (context.Context, *redbaton.Hold, error)
}

// take acquires in one of the ways that callers do. It returns a nil hold on failure.
func (a *actor) take(ctx context.Context, try tryLock) (context.Context, *redbaton.Hold) {
	wait, lease := 30*time.Second, time.Duration(0)
	switch a.rand.IntN(16) {
	case 0:
		wait = 0
	case 1:
		wait = a.upTo(20 * time.Millisecond)
	case 2:
		lease = 100*time.Millisecond + a.upTo(time.Second)
	case 3:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.upTo(20*time.Millisecond))
		defer cancel()
	}
	_, h, err := try(ctx, wait, lease)
	if err != nil {
		a.excuse(err)
		return nil, nil
	}
	if lease > 0 && a.oneIn(2) {
		a.excuse(h.Extend(ctx, 2*lease))
	}
	return h.Context(), h
}

// excuse reports an error that no fault accounts for.
func (a *actor) excuse(err error) {
	for _, known := range []error{
		nil, context.Canceled, context.DeadlineExceeded, redbaton.ErrNotAcquired, redbaton.ErrLost,
		redbaton.ErrUnavailable, redbaton.ErrNotReplicated, redbaton.ErrInProgress,
	} {
		if errors.Is(err, known) {
			return
		}
	}
	a.anomaly(fmt.Sprintf("%s: unexpected error: %v", a.work, err))
}

// attend holds for d, with a token for name unless that is empty.
func (a *actor) attend(ctx, held context.Context, h *redbaton.Hold, r *history.Hold, name string, d time.Duration) *trust {
	t := beginTrust(held, h, r)
	a.granted(a.work)
	if name != "" {
		a.excuse(t.fence(name))
	}
	t.keep(ctx, d)
	return t
}

// sometimes returns name for one hold in four, which is then to draw a token.
func (a *actor) sometimes(name string) string {
	if a.oneIn(4) {
		return name
	}
	return ""
}

func (a *actor) release(ctx context.Context, t *trust) {
	t.end()
	err := t.hold.Release(ctx)
	a.excuse(err)
	if errors.Is(err, redbaton.ErrLost) && history.Now() < t.promised {
		a.anomaly(fmt.Sprintf("%s: Redis dropped a hold that was promised until %v: %v: %v", t.Object, t.promised, t.Hold, err))
	}
	a.ended(a.work, t.Hold)
}

// handOver re-enters, releases the outer hold, and goes on with the inner.
func (a *actor) handOver(ctx context.Context, outer *trust, try tryLock, weight int32) {
	r := a.ask(outer.Object, weight, outer.Limit)
	_, h, err := try(outer.held, time.Second, 0)
	a.release(ctx, outer)
	if a.excuse(err); err == nil {
		a.release(ctx, a.attend(ctx, h.Context(), h, r, "", a.stay()))
	}
}

func (a *actor) mutex(ctx context.Context, m tryLocker, long time.Duration) {
	r := a.ask(a.work, 1, 1)
	held, h := a.take(ctx, m.TryLock)
	if h == nil {
		return
	}
	t := a.attend(ctx, held, h, r, a.sometimes(a.work), max(a.stay(), a.upTo(long)))
	if long == 0 && a.oneIn(8) {
		a.handOver(ctx, t, m.TryLock, 1)
	} else {
		a.release(ctx, t)
	}
}

// uncontended mostly finds its name free, and so takes the scripts' short path.
func (a *actor) uncontended(ctx context.Context) {
	name := a.work + strconv.Itoa(a.rand.IntN(256))
	r := a.ask(name, 1, 1)
	if held, h := a.take(ctx, a.Mutex(name).TryLock); h != nil {
		a.release(ctx, a.attend(ctx, held, h, r, a.sometimes(name), a.stay()))
	}
}

// multi contends with the fair mutexes, on two or three shards.
func (a *actor) multi(ctx context.Context) {
	names := []string{"fair" + a.tag}
	for _, tag := range faultTags {
		if tag != a.tag && (len(names) == 1 || a.oneIn(2)) {
			names = append(names, "fair"+tag)
		}
	}
	r := a.ask(names[0], 1, 1)
	held, h := a.take(ctx, a.MultiMutex(names...).TryLock)
	if h == nil {
		return
	}
	a.release(ctx, a.attend(ctx, held, h, r, a.sometimes(names[0]), a.stay()))
	for _, name := range names[1:] {
		member := *r
		member.Object, member.Token = name, 0
		a.ended("", &member)
	}
	// Each holds one queue up while it waits in the next, so too many would jam them all.
	linger(ctx, a.upTo(time.Second+a.pause))
}

func (a *actor) readWrite(ctx context.Context) {
	m := a.RWMutex(a.work)
	try, r := tryLock(m.TryRLock), a.ask(a.work, 1, faultReaders)
	if a.oneIn(3) {
		try, r.Weight = m.TryLock, faultReaders
	}
	held, h := a.take(ctx, try)
	if h == nil {
		return
	}
	if t := a.attend(ctx, held, h, r, a.sometimes(a.work), a.stay()); a.oneIn(4) {
		a.handOver(ctx, t, m.TryRLock, 1) // for a writer, a downgrade
	} else {
		a.release(ctx, t)
	}
}

func (a *actor) semaphore(ctx context.Context) {
	r := a.ask(a.work, 1+a.rand.Int32N(faultPermits-1), faultPermits)
	held, h := a.take(ctx, func(ctx context.Context, wait, lease time.Duration) (context.Context, *redbaton.Hold, error) {
		return a.Semaphore(a.work, faultPermits).TryAcquire(ctx, int(r.Weight), wait, lease)
	})
	if h != nil {
		a.release(ctx, a.attend(ctx, held, h, r, a.sometimes(a.work), a.stay()+a.upTo(5*time.Millisecond)))
	}
}

// latch checks that a count-down that has succeeded counts exactly once.
func (a *actor) latch(ctx context.Context) {
	l := a.Latch(a.work+strconv.FormatUint(a.rand.Uint64(), 36), 3, rlatch.WithTTL(faultWindow))
	for _, participant := range []string{"first", "second"} {
		if err := l.CountDown(ctx, participant); err != nil || !linger(ctx, a.upTo(300*time.Millisecond)) {
			a.excuse(err)
			return
		}
	}
	switch left, err := l.Count(ctx); {
	case err != nil:
		a.excuse(err)
	case left != 1:
		a.anomaly(fmt.Sprintf("%s: %d of 3 left after two count-downs", a.work, left))
	default:
		a.granted(a.work)
	}
}

// once asks for a name of the last four seconds, so that some span each fault.
func (a *actor) once(ctx context.Context) {
	name := a.work + strconv.Itoa(int(history.Now()/(200*time.Millisecond))-a.rand.IntN(20)*a.rand.IntN(2))
	r := a.ask(name, 1, 1)
	ran, err := a.Once(ctx, name, faultWindow, func(held context.Context) error {
		a.attend(ctx, held, nil, r, "", a.upTo(10*time.Millisecond))
		if a.oneIn(4) {
			return context.Canceled // frees the name
		}
		return nil
	})
	if a.excuse(err); ran {
		if err == nil {
			r.Window = faultWindow - 10*time.Millisecond // Redis counts in whole milliseconds
		}
		a.ended(a.work, r)
	}
	linger(ctx, a.upTo(50*time.Millisecond))
}

func (a *actor) lead(ctx context.Context) {
	r := a.ask(a.work, 1, 1)
	a.excuse(a.Lead(ctx, a.work, func(held context.Context) error {
		a.attend(ctx, held, nil, r, a.work, a.upTo(700*time.Millisecond))
		a.ended(a.work, r)
		r = a.ask(a.work, 1, 1)
		return nil
	}))
}

func (a *actor) job(ctx context.Context) {
	every := max(100*time.Millisecond, a.pause)
	job, err := a.Job(a.work, "@every "+every.String(), func(held context.Context, tick time.Time) error {
		r := a.ask(a.work, 1, 1)
		r.Tick = tick.UnixMilli()
		d := a.stay()
		if a.oneIn(10) {
			d = a.upTo(300 * time.Millisecond)
		}
		a.attend(ctx, held, nil, r, a.sometimes(a.work), d)
		a.ended(a.work, r)
		return nil
	}, rjob.WithOnError(func(time.Time, error) {}))
	if err == nil {
		err = job.Run(ctx)
	}
	a.excuse(err)
}

// occupy takes name once, and holds it until ctx ends or the hold does.
func (a *actor) occupy(ctx context.Context, name string) (lost bool) {
	r := a.ask(name, 1, 1)
	_, h, err := a.Mutex(name).Lock(ctx)
	if a.excuse(err); err != nil {
		return false
	}
	t := a.attend(ctx, h.Context(), h, r, name, time.Hour)
	lost = t.held.Err() != nil
	a.release(ctx, t)
	return lost
}

// challenge takes name for a moment whenever it can, until ctx ends. It tries
// without queueing, and so is first in if the lock vanishes.
func (a *actor) challenge(ctx context.Context, name string) {
	for linger(ctx, a.upTo(100*time.Millisecond+a.pause/4)) {
		r := a.ask(name, 1, 1)
		held, h, err := a.Mutex(name).TryLock(ctx, 0, 0)
		if a.excuse(err); err == nil {
			a.release(ctx, a.attend(ctx, held, h, r, name, 0))
		}
	}
}
