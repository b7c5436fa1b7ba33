package lock

import (
	"context"
	"errors"
	"slices"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/inspect"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/lua"
)

// InspectRetry is how long a call that only looks tries again after trouble.
const InspectRetry = inspect.Retry

// Kinds lists the kinds of object that can be held.
var Kinds = []hold.Kind{hold.Mutex, hold.RWMutex, hold.Semaphore, hold.Leader, hold.Job, hold.Once}

// Found is the key of a hash, taken apart.
type Found = inspect.Found

// Collect is [inspect.Collect].
func Collect[T, R any](ctx context.Context, items []T, fn func(context.Context, T) (result R, keep bool, err error)) ([]R, error) {
	return inspect.Collect(ctx, items, fn)
}

// ParseOwner is [protocol.ParseOwner].
func ParseOwner(id string) (protocol.Origin, bool) { return protocol.ParseOwner(id) }

func checkObject(o protocol.Object) error {
	if !slices.Contains(Kinds, o.Kind) {
		return Invalid("the kind is %q; it must be one of %v", o.Kind, Kinds)
	}
	return CheckName(o.Name)
}

// State reads the holders and waiters of an object.
func (e *Engine) State(ctx context.Context, kind hold.Kind, name string) (hold.State, error) {
	o := e.Object(kind, name)
	if err := checkObject(o); err != nil {
		return hold.State{}, err
	}
	return inspect.State(ctx, e, o)
}

// Force removes holders of an object: those given, or else the ones there now.
func (e *Engine) Force(ctx context.Context, kind hold.Kind, name string, owners []string) error {
	o := e.Object(kind, name)
	if err := checkObject(o); err != nil {
		return err
	}
	for _, id := range owners {
		if !lua.IsOwner(id) || len(id) > MaxName {
			return Invalid("%.100q is not a holder's id", id)
		}
	}
	if owners = slices.Clone(owners); len(owners) == 0 {
		// Named, so that a resend cannot hit a later holder.
		state, err := inspect.State(ctx, e, o)
		if err != nil {
			return err
		}
		for _, h := range state.Holders {
			owners = append(owners, h.ID)
		}
	}
	slices.Sort(owners)
	owners = slices.Compact(owners)

	if ctx.Err() != nil {
		return Interrupted(ctx, nil)
	}
	stopped := map[string]bool{}
	for _, l := range e.keeper.All() {
		if _, named := slices.BinarySearch(owners, l.Owner()); named && l.Object().Key == o.Key {
			stopped[l.Owner()] = l.Lose(lease.ErrGone) != nil // this client's own hear at once
		}
	}
	return inspect.Force(ctx, e, o, owners, func(owner string) bool { return stopped[owner] })
}

// List returns the objects in use whose names start with prefix, by name and kind.
func (e *Engine) List(ctx context.Context, prefix string) ([]hold.State, error) {
	found, err := e.Scan(ctx, prefix)
	if err != nil {
		return nil, err
	}
	return Collect(ctx, found, func(ctx context.Context, f Found) (hold.State, bool, error) {
		o := e.Object(hold.Kind(f.Space), f.Name)
		if checkObject(o) != nil || o.Key != e.Key(f.Space, f.Name) {
			return hold.State{}, false, nil
		}
		state, err := inspect.State(ctx, e, o)
		if errors.Is(err, lua.ErrNotLock) {
			err = nil
		}
		return state, len(state.Holders)+len(state.Waiters) > 0, err
	})
}

// Scan returns the client's hashes whose names start with prefix, sorted by name and space.
func (e *Engine) Scan(ctx context.Context, prefix string) ([]Found, error) {
	if len(prefix) > MaxName {
		return nil, Invalid("the prefix is %d bytes long; the limit is %d", len(prefix), MaxName)
	}
	keys, err := e.Keys(ctx, inspect.Pattern(e.Prefix, prefix), "hash")
	return slices.DeleteFunc(inspect.Split(keys, e.Prefix, prefix), func(f Found) bool { return CheckName(f.Name) != nil }), err
}

// Keys returns the sorted keys of one type that match pattern on any primary.
func (e *Engine) Keys(ctx context.Context, pattern, keyType string) ([]string, error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	defer e.leave()
	// With the caller's deadline, the socket could time out before the context does.
	scan, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var keys []string
	result := make(chan error, 1)
	go func() { // go-redis does not return when ctx ends
		var err error
		keys, err = inspect.Keys(scan, e.transport.EachPrimary, pattern, keyType)
		result <- err
	}()
	failed, _, err := e.room.Pause(ctx, result, mono.Never)
	if err != nil {
		return nil, err
	}
	return keys, failed
}
