// Package inspect reads what Redis has, and removes holders by force. It knows
// nothing of this process's holds, and has no state.
//
// What it reads is no snapshot: a hash comes a page at a time, and keys a few at a time.
package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/lua"
)

const (
	// Retry is how long a call that only looks tries again after trouble.
	Retry = 2 * time.Second
	// fanOut is how many commands such a call has under way at once.
	fanOut = 256
	// A holder that can reach Redis hears of its removal within this time.
	heardWithin = lease.CheckedWithin + time.Second
)

// A Client runs commands.
type Client interface {
	Exec(ctx context.Context, cmd lua.Command, retry time.Duration) (lua.Reply, error)
	Sleep(ctx context.Context, d time.Duration) error
}

// State reads the holders and waiters of an object.
func State(ctx context.Context, c Client, o protocol.Object) (hold.State, error) {
	found := map[string]lua.Entry{}
	for cursor, first := lua.FirstPage, true; first || cursor != lua.FirstPage; first = false {
		reply, err := c.Exec(ctx, o.State(o, cursor), Retry)
		if err != nil {
			return hold.State{}, err
		}
		var page []lua.Entry
		if page, cursor, err = o.Entries(reply); err != nil {
			return hold.State{}, fmt.Errorf("%w: %w", hold.ErrUnavailable, err)
		}
		for _, entry := range page {
			found[entry.Owner] = entry
		}
	}

	return StateFrom(o.Kind, o.Name, slices.Collect(maps.Values(found))), nil
}

// StateFrom returns the state of an object that has these entries. It sorts them.
func StateFrom(kind hold.Kind, name string, entries []lua.Entry) hold.State {
	slices.SortFunc(entries, func(a, b lua.Entry) int { return cmp.Compare(a.Ticket, b.Ticket) })
	state := hold.State{Kind: kind, Name: name}
	for _, entry := range entries {
		from, _ := protocol.ParseOwner(entry.Owner)
		shared, since := kind == hold.RWMutex && entry.Limit > 1, cmp.Or(entry.Since, from.Asked)
		if entry.Count == 0 {
			state.Waiters = append(state.Waiters, hold.Waiter{
				ID: entry.Owner, Host: from.Host, PID: from.PID, Label: from.Label, Permits: int(entry.Weight), Shared: shared, Since: since,
			})
			continue
		}
		h := hold.Holder{
			ID: entry.Owner, Host: from.Host, PID: from.PID, Label: from.Label, Permits: int(entry.Weight), Shared: shared, Since: since,
			Count: int(entry.Count), TimeLeft: entry.Left,
		}
		if kind == hold.Semaphore {
			h.Limit = int(entry.Limit)
		}
		state.Holders = append(state.Holders, h)
	}
	slices.SortFunc(state.Holders, func(a, b hold.Holder) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	return state
}

// Force removes owners. Unless they are known to have stopped, a stand-in keeps
// the place of each until it has heard and removed that, or has had time to.
func Force(ctx context.Context, c Client, o protocol.Object, owners []string, stopped func(owner string) bool) error {
	if ctx.Value(locally{}) != nil {
		return nil
	}
	standIns, err := Collect(ctx, owners, func(ctx context.Context, owner string) (string, bool, error) {
		standIn := protocol.StandIn(owner)
		_, ours := protocol.ParseOwner(owner) // other software would not hear
		if ours && !stopped(owner) && ctx.Value(atOnce{}) == nil {
			// It outlasts the wait below, since its expiry would wake nobody.
			reply, err := c.Exec(ctx, o.Force(o, owner, standIn, heardWithin+time.Second), Retry)
			if held, _ := reply.Held(); held || err != nil {
				return standIn, true, err
			}
		}
		_, err := c.Exec(ctx, o.Release(o, owner, protocol.Plain), Retry)
		return "", false, err
	})
	if err != nil {
		return err
	}
	until := mono.Now().Add(heardWithin)
	_, err = Collect(ctx, standIns, func(ctx context.Context, standIn string) (struct{}, bool, error) {
		// Forcing a stand-in changes nothing, and unlike a check it tells when that has expired.
		look := o.Force(o, standIn, standIn, time.Millisecond)
		for polls := 0; mono.Now() < until; polls++ {
			reply, err := c.Exec(ctx, look, Retry)
			if held, _ := reply.Held(); held && err == nil {
				err = c.Sleep(ctx, backoff.Delay(polls, 10*time.Millisecond, 100*time.Millisecond))
			} else if err == nil {
				break
			}
			if err != nil {
				return struct{}{}, false, err
			}
		}
		_, err := c.Exec(ctx, o.Release(o, standIn, protocol.Plain), Retry)
		return struct{}{}, false, err
	})
	return err
}

type (
	atOnce  struct{}
	locally struct{}
)

// AtOnce returns a context in which [Force] waits for nobody to hear. It is for
// package redbatontest.
func AtOnce(ctx context.Context) context.Context { return context.WithValue(ctx, atOnce{}, true) }

// Locally returns a context in which a client ends its own holds, and [Force]
// leaves Redis alone. It too is for package redbatontest.
func Locally(ctx context.Context) context.Context { return context.WithValue(ctx, locally{}, true) }

// Found is the key of a hash, taken apart.
type Found struct{ Space, Name string }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Glob returns a pattern that matches at least the keys that start with prefix.
// It stops at bytes that some servers misread.
func Glob(prefix string) string {
	if i := strings.IndexFunc(prefix, func(r rune) bool { return r < ' ' || r > '~' }); i >= 0 {
		prefix = prefix[:i]
	}
	return globEscaper.Replace(prefix) + "*"
}

// EachPrimary calls a function for every primary, concurrently.
type EachPrimary func(context.Context, func(context.Context, *redis.Client) error) error

// Channel stands for a type of key in [Keys], to find the channels that have listeners.
const Channel = "channel"

// Keys returns the sorted keys of one type that match pattern on any primary.
func Keys(ctx context.Context, each EachPrimary, pattern, keyType string) ([]string, error) {
	var mu sync.Mutex
	var found []string
	err := each(ctx, func(ctx context.Context, rdb *redis.Client) error {
		if keyType == Channel { // a server that hides them has none to show
			channels := append(rdb.PubSubChannels(ctx, pattern).Val(), rdb.PubSubShardChannels(ctx, pattern).Val()...)
			mu.Lock()
			defer mu.Unlock()
			found = append(found, channels...)
			return nil
		}
		keys := rdb.ScanType(ctx, 0, pattern, 1000, keyType).Iterator()
		for key := range keys.Vals(ctx) {
			mu.Lock()
			found = append(found, key)
			mu.Unlock()
		}
		return keys.Err()
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}

// Pattern matches at least the keys under a client's prefix whose names start with prefix.
func Pattern(client, prefix string) string { return globEscaper.Replace(client) + "*:" + Glob(prefix) }

// Split takes apart the keys under a client's prefix whose names start with
// prefix, and sorts them by name and space.
func Split(keys []string, client, prefix string) (found []Found) {
	for _, key := range keys {
		if space, name, _ := strings.Cut(strings.TrimPrefix(key, client), ":"); name != "" && strings.HasPrefix(name, prefix) {
			found = append(found, Found{space, name})
		}
	}
	slices.SortFunc(found, func(a, b Found) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Space, b.Space)) })
	return found
}

// Collect calls fn for many items at once, so that their commands share
// pipelines, and returns in order the results that it keeps.
func Collect[T, R any](ctx context.Context, items []T, fn func(context.Context, T) (result R, keep bool, err error)) ([]R, error) {
	results, keep := make([]R, len(items)), make([]bool, len(items))
	group, ctx := errgroup.WithContext(ctx)
	for first := range min(fanOut, len(items)) {
		group.Go(func() (err error) {
			for i := first; i < len(items) && err == nil; i += fanOut {
				results[i], keep[i], err = fn(ctx, items[i])
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	kept := results[:0]
	for i, result := range results {
		if keep[i] {
			kept = append(kept, result)
		}
	}
	return kept, nil
}
