package cluster_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/rlock"
	"github.com/redbaton/redbaton/rrwlock"
	"github.com/redbaton/redbaton/rsemaphore"
)

// holdable is the shape that every kind of hold can be given.
type holdable interface {
	Do(context.Context, func(context.Context) error) error
	TryDo(context.Context, time.Duration, func(context.Context) error) error
	Lock(context.Context) (context.Context, *hold.Hold, error)
	TryLock(ctx context.Context, wait, lease time.Duration) (context.Context, *hold.Hold, error)
	State(context.Context) (hold.State, error)
	ForceRelease(context.Context, ...string) error
}

// A holdKind is one way to hold a name.
type holdKind struct {
	label string
	space hold.Kind
	open  func(c *redbaton.Client, name string) holdable
}

var (
	mutexHolds = holdKind{"mutex", hold.Mutex, func(c *redbaton.Client, name string) holdable { return c.Mutex(name) }}
	fairHolds  = holdKind{"fair", hold.Mutex, func(c *redbaton.Client, name string) holdable { return c.FairMutex(name) }}
	writeHolds = holdKind{"write", hold.RWMutex, func(c *redbaton.Client, name string) holdable { return c.RWMutex(name) }}
	readHolds  = holdKind{"read", hold.RWMutex, func(c *redbaton.Client, name string) holdable { return readSideOf{c.RWMutex(name)} }}
	multiHolds = holdKind{"multi", hold.Mutex, func(c *redbaton.Client, name string) holdable {
		// The other members sort after name, so that is where callers queue.
		other := fmt.Sprint("\xff\xff", crc32.ChecksumIEEE([]byte(name)))
		return multiSeenAt{c.MultiMutex(other+"a", name, other+"b"), c.Mutex(name)}
	}}
	// Two of these do not fit together.
	permitHolds = holdKind{"semaphore", hold.Semaphore, func(c *redbaton.Client, name string) holdable {
		return permitsOf{c.Semaphore(name, 3), 2}
	}}

	reentrantHolds = []holdKind{mutexHolds, fairHolds, multiHolds, writeHolds, readHolds}
	allHolds       = append(slices.Clip(reentrantHolds), permitHolds)
)

func (k holdKind) shared() bool   { return k.label == readHolds.label }
func (k holdKind) reenters() bool { return k.space != hold.Semaphore }

// opposed returns a kind that excludes both k and itself.
func (k holdKind) opposed() holdKind {
	if k.shared() {
		return writeHolds
	}
	return k
}

type readSideOf struct{ *rrwlock.RWMutex }

func (r readSideOf) Do(ctx context.Context, fn func(context.Context) error) error {
	return r.RDo(ctx, fn)
}

func (r readSideOf) TryDo(ctx context.Context, wait time.Duration, fn func(context.Context) error) error {
	return r.TryRDo(ctx, wait, fn)
}

func (r readSideOf) Lock(ctx context.Context) (context.Context, *hold.Hold, error) {
	return r.RLock(ctx)
}

func (r readSideOf) TryLock(ctx context.Context, wait, lease time.Duration) (context.Context, *hold.Hold, error) {
	return r.TryRLock(ctx, wait, lease)
}

type permitsOf struct {
	*rsemaphore.Semaphore
	n int
}

func (p permitsOf) Do(ctx context.Context, fn func(context.Context) error) error {
	return p.Semaphore.Do(ctx, p.n, fn)
}

func (p permitsOf) TryDo(ctx context.Context, wait time.Duration, fn func(context.Context) error) error {
	return p.Semaphore.TryDo(ctx, p.n, wait, fn)
}

func (p permitsOf) Lock(ctx context.Context) (context.Context, *hold.Hold, error) {
	return p.Acquire(ctx, p.n)
}

func (p permitsOf) TryLock(ctx context.Context, wait, lease time.Duration) (context.Context, *hold.Hold, error) {
	return p.TryAcquire(ctx, p.n, wait, lease)
}

// multiSeenAt is a Multi that is inspected through one member.
type multiSeenAt struct {
	*rlock.Multi
	member *rlock.Mutex
}

func (m multiSeenAt) State(ctx context.Context) (hold.State, error) { return m.member.State(ctx) }

func (m multiSeenAt) ForceRelease(ctx context.Context, ids ...string) error {
	return m.member.ForceRelease(ctx, ids...)
}
