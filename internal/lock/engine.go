// Package lock makes one acquisition out of the parts below it: it checks the
// request, re-enters or waits, and returns a held context with its spans. It is
// the only package that the primitives call.
//
// A [Held] is one successful call. It has a member for each name, and each member
// uses a lease. Re-entry, a turn and shared reading put several members on one
// lease, which is released when the last has left.
//
//	acquiring ──▶ held ──▶ released
//	    │           └────▶ lost, or ended by Close ──▶ released
//	    └── an error: every member is given back
//
// A lease may be lost while its hold is still being put together. Such a loss
// is ignored then, and looked for when the hold begins.
//
// The user's logger, tracer and meter run on the caller's goroutine or on one of
// their own, never on one that carries other calls.
package lock

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/local"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/telemetry"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
	"github.com/redbaton/redbaton/pubsub"
)

// Config is what all views of a client have in common, already checked.
type Config struct {
	Prefix    string
	Primary   primary.Config
	Log       *slog.Logger
	Telemetry *telemetry.Telemetry
	// Disconnect, if not nil, closes the go-redis client.
	Disconnect func() error
}

// Settings are what may differ from view to view, already checked.
type Settings struct {
	Watchdog time.Duration
	MaxHold  time.Duration // 0 for none
	Label    string
	// Mutexes, if not nil, replaces the native protocol for them.
	Mutexes protocol.Protocol
}

// An Engine is one view of a client.
type Engine struct {
	*core
	Settings
	all   protocol.Protocol // if not nil, replaces the native protocol for every kind
	views sync.Map          // of Using, by protocol
}

// A Transport is what an engine needs of a [transport.Router].
type Transport interface {
	lease.Transport
	Together(send func())
	Accepts(key string, acks int) bool
	Silent(key string) bool
	Statuses() map[string]primary.Status
	EachPrimary(context.Context, func(context.Context, *redis.Client) error) error
	Close() (wait func())
}

// Inboxes is what an engine needs of a [pubsub.Hub].
type Inboxes interface {
	wait.Inboxes
	Close() (wait func())
}

// parts are the lower packages of one client. They are set once, and given to each
// type here that calls them.
type parts struct {
	Config
	transport Transport
	native    *protocol.Native
	owners    *protocol.Owners
	room      *wait.Room
	keeper    *lease.Keeper
	queues    *local.Queues[queueKey, *lease.Lease]
	reporter  *reporter
}

// core is what the views of a client share.
type core struct {
	parts
	inboxes   Inboxes
	unobserve func() error
	cluster   bool

	// Places for claims on ticks, and for those that need a silent primary.
	claims, stuckClaims chan struct{}

	// By a ticket's owner, a channel that is closed when a failed Resume has been undone.
	unresuming sync.Map

	calls  atomic.Int64 // in progress
	shut   atomic.Bool
	closed chan struct{}
}

// New returns an Engine on rdb. It does no I/O.
func New(rdb redis.UniversalClient, cfg Config, s Settings) (*Engine, error) {
	c := newCore(cfg)
	router, err := transport.New(rdb, transport.Config{
		Primary: cfg.Primary, Prefix: cfg.Prefix,
		Suspicious: func() { c.keeper.Hurry() }, Changed: c.reporter.primaryChanged,
	})
	if err != nil {
		return nil, err
	}
	c.cluster = router.IsCluster()
	inboxes := pubsub.NewHub(c.Key("inbox", c.owners.Client()+":"), router.IsCluster(), router.Client, c.reporter.deaf)
	return c.start(router, hub{inboxes}, s)
}

// NewOn is New for a simulation.
func NewOn(t Transport, inboxes Inboxes, cfg Config, s Settings) (*Engine, error) {
	return newCore(cfg).start(t, inboxes, s)
}

type hub struct{ *pubsub.Hub }

func (h hub) Join(key, topic string, since pubsub.Mark) wait.Listener {
	return h.Hub.Join(key, topic, since)
}

func newCore(cfg Config) *core {
	return &core{
		Config: cfg, native: protocol.NewNative(cfg.Prefix), owners: protocol.NewOwners(), reporter: &reporter{log: cfg.Log, last: map[string]mono.Time{}},
		queues: local.New[queueKey, *lease.Lease](MaxTrouble), closed: make(chan struct{}),
		claims: make(chan struct{}, maxClaims), stuckClaims: make(chan struct{}, maxClaims),
	}
}

func (c *core) start(t Transport, inboxes Inboxes, s Settings) (e *Engine, err error) {
	c.transport, c.inboxes = t, inboxes
	c.room, c.keeper = wait.NewRoom(t, inboxes), lease.NewKeeper(t, c.reporter, c.Key("primary", "probe"))
	c.unobserve, err = c.Telemetry.Observe(t.Statuses, c.oldestHolds)
	return &Engine{core: c, Settings: s}, err
}

// With returns a view with other settings.
func (e *Engine) With(s Settings) *Engine { return &Engine{core: e.core, Settings: s} }

// Key returns the key of name in a space.
func (c *core) Key(space, name string) string { return c.native.Key(space, name) }

// NewOwner returns an id that has never been used.
func (e *Engine) NewOwner() string { return e.owners.New(e.Label) }

// Object returns a name in the view's protocol for its kind.
func (e *Engine) Object(kind hold.Kind, name string) protocol.Object {
	if e.all != nil {
		return e.all.Object(kind, name)
	}
	if kind == hold.Mutex && e.Mutexes != nil {
		return e.Mutexes.Object(kind, name)
	}
	return e.native.Object(kind, name)
}

// oldestHolds returns the age of the oldest lease of each kind.
func (c *core) oldestHolds() map[hold.Kind]time.Duration {
	ages, now := map[hold.Kind]time.Duration{}, mono.Now()
	for _, kind := range Kinds {
		ages[kind] = 0
	}
	for _, l := range c.keeper.All() { // the oldest is last
		ages[l.Object().Kind] = now.Sub(l.Born())
	}
	return ages
}

// Closing is closed when Close is called.
func (c *core) Closing() <-chan struct{} { return c.room.Closing() }

func (c *core) shared() *parts { return &c.parts }

func (c *core) isShut() bool { return c.shut.Load() }

// sameClient reports whether two views are of one client.
func (e *Engine) sameClient(other *Engine) bool { return e.core == other.core }

// enter counts a call as in progress, unless the client is closing.
func (c *core) enter() error {
	if c.calls.Add(1); c.shut.Load() {
		c.leave()
		return hold.ErrClosed
	}
	return nil
}

func (c *core) leave() { c.calls.Add(-1) }
