package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// A Migration is a slot on its way between two primaries. The slot stays half
// migrated for as long as the caller waits between the steps.
type Migration struct {
	Slot     int
	From, To *Node
	// Replace overwrites keys that the target has too, which is otherwise an
	// error. A failover in mid-migration leaves such keys.
	Replace bool
	cluster *Cluster
}

// BeginMigration marks slot as migrating to a primary, or to any other primary
// if to is nil. From then on, keys that the owner lacks are answered with ASK.
func (c *Cluster) BeginMigration(ctx context.Context, slot int, to *Node) (*Migration, error) {
	from, err := c.ownerOf(ctx, slot)
	if err != nil {
		return nil, err
	}
	if to == nil {
		primaries, err := c.Primaries(ctx)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(primaries, func(n *Node) bool { return n != from })
		if i < 0 {
			return nil, errors.New("no other primary is running")
		}
		to = primaries[i]
	}
	m := &Migration{Slot: slot, From: from, To: to, cluster: c}
	if err := m.setSlot(ctx, to, "IMPORTING", from); err != nil {
		return nil, err
	}
	if err := m.setSlot(ctx, from, "MIGRATING", to); err != nil {
		return nil, err
	}
	return m, nil
}

// MoveKeys moves the given keys, or with none, all keys of the slot.
func (m *Migration) MoveKeys(ctx context.Context, keys ...string) error {
	if len(keys) > 0 {
		return m.move(ctx, keys)
	}
	for {
		keys, err := m.From.client.ClusterGetKeysInSlot(ctx, m.Slot, 100).Result()
		if err != nil || len(keys) == 0 {
			return err
		}
		if err := m.move(ctx, keys); err != nil {
			return err
		}
	}
}

func (m *Migration) move(ctx context.Context, keys []string) error {
	ip, port := m.To.peer()
	args := []any{"MIGRATE", ip, port, "", 0, 5000}
	if m.Replace {
		args = append(args, "REPLACE")
	}
	if password := m.To.cfg.password; password != "" {
		args = append(args, "AUTH", password)
	}
	args = append(args, "KEYS")
	for _, key := range keys {
		args = append(args, key)
	}
	if err := m.From.client.Do(ctx, args...).Err(); err != nil {
		return fmt.Errorf("%v: MIGRATE: %w", m.From, err)
	}
	return nil
}

// Finish moves the remaining keys, hands the slot over, and waits until the
// cluster is healthy.
func (m *Migration) Finish(ctx context.Context) error {
	if err := m.MoveKeys(ctx); err != nil {
		return err
	}
	// The target goes first, or the two would send clients back and forth.
	for _, n := range []*Node{m.To, m.From} {
		if err := m.setSlot(ctx, n, "NODE", m.To); err != nil {
			return err
		}
	}
	return m.cluster.WaitHealthy(ctx)
}

func (m *Migration) setSlot(ctx context.Context, on *Node, state string, other *Node) error {
	if err := on.client.Do(ctx, "CLUSTER", "SETSLOT", m.Slot, state, other.id).Err(); err != nil {
		return fmt.Errorf("%v: SETSLOT %d %s: %w", on, m.Slot, state, err)
	}
	return nil
}
