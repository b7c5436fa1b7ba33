package protocol

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/lua"
)

// Redisson has no queue, so a process stands back this long to let Java in.
const redissonPause = 10 * time.Millisecond

var (
	// Redisson is the protocol of Redisson's lock, read-write lock and expirable
	// semaphore. The kind of an object says which.
	Redisson Protocol = &redissonLock{}
	// RedissonFair differs from it only in how a mutex is waited for.
	RedissonFair Protocol = &redissonFair{}

	permits Protocol = &redissonPermits{}
)

type redissonLock struct{}

func (p *redissonLock) Object(kind hold.Kind, name string) Object {
	if kind == hold.Semaphore {
		return Object{permits, kind, name, name}
	}
	return Object{Redisson, kind, name, name}
}

func (*redissonLock) Traits() Traits { return Traits{Foreign: true} }

func (*redissonLock) Acquire(o Object, a Ask) lua.Command {
	switch l := lua.RedissonLock(o.Key); {
	case o.Kind == hold.Mutex:
		return l.Lock(a.Owner, a.Lease)
	case a.Claim.Limit == lua.Unlimited:
		return l.Read(a.Owner, a.Lease, a.Ticket)
	default:
		return l.Write(a.Owner, a.Lease)
	}
}

func (*redissonLock) Busy(r lua.Reply) Busy {
	busy := Busy{Busy: r.Busy()}
	// Go answers a message sooner than Java, and would win every time.
	if _, ours := ParseOwner(busy.Holder); ours {
		busy.Yield = redissonPause/4 + rand.N(redissonPause/2)
	}
	return busy
}

func (*redissonLock) Channel(o Object, _ string) string {
	if o.Kind == hold.RWMutex {
		return lua.RedissonLock(o.Key).ReadWriteChannel()
	}
	return lua.RedissonLock(o.Key).Channel()
}

// A waiter on a channel is never silent.
func (*redissonLock) Look(Object, string) lua.Command { return lua.Command{} }

func (*redissonLock) Renew(o Object, owner string, lease time.Duration, claim lua.Claim) lua.Command {
	return lua.RedissonLock(o.Key).Renew(owner, lease, claim)
}

func (*redissonLock) Check(o Object, owner string) lua.Command {
	if o.Kind == hold.RWMutex {
		return lua.RedissonLock(o.Key).Check(owner)
	}
	return lua.Check(o.Key, owner)
}

func (*redissonLock) Token(o Object) lua.Command { return lua.RedissonLock(o.Key).Token() }

func (*redissonLock) Release(o Object, owner string, _ Manner) lua.Command {
	return lua.RedissonLock(o.Key).Release(owner)
}

// A process rests whenever someone listens, and now and then anyway, since a
// cluster counts only the listeners on one node.
func (*redissonLock) Rest(r lua.Reply, granted mono.Time) time.Duration {
	if r.Int() > 1 || rand.N(10*redissonPause) < mono.Now().Sub(granted) {
		return redissonPause
	}
	return 0
}

func (*redissonLock) Transfer(o Object, m lua.Move) lua.Command {
	return lua.RedissonLock(o.Key).Transfer(m)
}

func (*redissonLock) Force(o Object, holder, other string, d time.Duration) lua.Command {
	return lua.RedissonLock(o.Key).Force(holder, other, d)
}

func (*redissonLock) State(o Object, _ string) lua.Command { return lua.RedissonState(o.Key) }

func (*redissonLock) Entries(r lua.Reply) ([]lua.Entry, string, error) {
	return entriesOf(r, lua.LockShape, lua.RWLockShape)
}

func entriesOf(r lua.Reply, shapes ...lua.Shape) ([]lua.Entry, string, error) {
	shape, _, entries := r.RedissonState()
	if shape != lua.NoShape && !slices.Contains(shapes, shape) {
		return nil, "", lua.ErrNotLock
	}
	return entries, lua.FirstPage, nil
}

// The queue in Redis is fair to both sides, so nobody need stand back.
type redissonFair struct{ redissonLock }

func (p *redissonFair) Object(kind hold.Kind, name string) Object { return Object{p, kind, name, name} }

func (*redissonFair) Traits() Traits { return Traits{Foreign: true, Queued: true} }

func (*redissonFair) Acquire(o Object, a Ask) lua.Command {
	return lua.RedissonLock(o.Key).FairLock(a.Owner, a.Lease, a.Ticket)
}

func (*redissonFair) Busy(r lua.Reply) Busy { return Busy{Busy: r.Busy()} }

func (*redissonFair) Channel(o Object, owner string) string {
	return lua.RedissonLock(o.Key).FairChannel(owner)
}

func (*redissonFair) Rest(lua.Reply, mono.Time) time.Duration { return 0 }

// The semaphore's script sees to it that Java gets its turns.
type redissonPermits struct{ redissonLock }

func semaphore(o Object) lua.RedissonSemaphore {
	return lua.RedissonSemaphore{Name: o.Key, Expirable: true}
}

func (*redissonPermits) Acquire(o Object, a Ask) lua.Command {
	return semaphore(o).Acquire(a.Owner, a.Lease, a.Claim.Weight, a.Ticket != lua.NoTicket)
}

func (*redissonPermits) Channel(o Object, _ string) string { return semaphore(o).Channel() }

func (*redissonPermits) Renew(o Object, owner string, lease time.Duration, claim lua.Claim) lua.Command {
	return semaphore(o).Renew(owner, lease, claim.Weight)
}

func (*redissonPermits) Check(o Object, owner string) lua.Command {
	return semaphore(o).Renew(owner, 0, 1)
}

func (*redissonPermits) Release(o Object, owner string, _ Manner) lua.Command {
	return semaphore(o).Release(owner)
}

func (*redissonPermits) Rest(lua.Reply, mono.Time) time.Duration { return 0 }

func (*redissonPermits) Transfer(o Object, m lua.Move) lua.Command {
	return semaphore(o).Transfer(m)
}

func (*redissonPermits) Force(o Object, holder, other string, d time.Duration) lua.Command {
	return semaphore(o).Force(holder, other, d)
}

func (*redissonPermits) Entries(r lua.Reply) ([]lua.Entry, string, error) {
	return entriesOf(r, lua.PermitsShape, lua.SemaphoreShape, lua.NumberShape)
}
