package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A member is one line of CLUSTER NODES.
type member struct {
	primaryID string // "-" for a primary
	epoch     int
	slots     [][2]int // inclusive ranges
	leaving   []int    // slots that are migrating away
}

func parseMember(fields []string) member {
	m := member{primaryID: fields[3]}
	m.epoch, _ = strconv.Atoi(fields[6])
	for _, field := range fields[8:] {
		var first, last int
		if _, err := fmt.Sscanf(field, "[%d->-", &first); err == nil {
			m.leaving = append(m.leaving, first)
		} else if n, _ := fmt.Sscanf(field, "%d-%d", &first, &last); n > 0 {
			m.slots = append(m.slots, [2]int{first, max(first, last)})
		}
	}
	return m
}

// A topology has each running node's own word on its role, and hearsay on the others.
type topology struct {
	nodes   []*Node
	members map[string]member // by id
}

func (c *Cluster) topology(ctx context.Context) (topology, error) {
	t := topology{c.nodes, make(map[string]member)}
	for _, n := range c.running() {
		text, err := n.client.ClusterNodes(ctx).Result()
		if err != nil {
			return t, fmt.Errorf("%v: %w", n, err)
		}
		for line := range strings.Lines(text) {
			fields := strings.Fields(line)
			if _, known := t.members[fields[0]]; !known || fields[0] == n.id {
				t.members[fields[0]] = parseMember(fields)
			}
		}
	}
	if len(t.members) == 0 {
		return t, errors.New("no node is running")
	}
	return t, nil
}

// owner settles rival claims to a slot as Redis does, by epoch. It may return nil.
func (t topology) owner(slot int) *Node {
	var owner *Node
	for _, n := range t.nodes {
		m := t.members[n.id]
		claims := slices.ContainsFunc(m.slots, func(r [2]int) bool { return r[0] <= slot && slot <= r[1] })
		if claims && (owner == nil || m.epoch > t.members[owner.id].epoch) {
			owner = n
		}
	}
	return owner
}

func (t topology) replicas(primary *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(t.nodes), func(n *Node) bool { return t.members[n.id].primaryID != primary.id })
}

func (t topology) keyOn(primary *Node, prefix string) (string, error) {
	for i := range 1000 {
		key := prefix + strconv.Itoa(i)
		if slot := Slot(key); t.owner(slot) == primary && !slices.Contains(t.members[primary.id].leaving, slot) {
			return key, nil
		}
	}
	return "", fmt.Errorf("%v serves no key that starts with %q", primary, prefix)
}

// PrimaryOf returns the node that owns key's slot. That may be a node that is
// down and not yet replaced.
func (c *Cluster) PrimaryOf(ctx context.Context, key string) (*Node, error) {
	return c.ownerOf(ctx, Slot(key))
}

func (c *Cluster) ownerOf(ctx context.Context, slot int) (*Node, error) {
	t, err := c.topology(ctx)
	if err != nil {
		return nil, err
	}
	if owner := t.owner(slot); owner != nil {
		return owner, nil
	}
	return nil, fmt.Errorf("slot %d has no owner", slot)
}

// ReplicasOf returns the replicas of primary, running or not.
func (c *Cluster) ReplicasOf(ctx context.Context, primary *Node) ([]*Node, error) {
	t, err := c.topology(ctx)
	if err != nil {
		return nil, err
	}
	return t.replicas(primary), nil
}

// KeyOn returns prefix followed by a number, such that primary serves the key
// and its slot is not migrating.
func (c *Cluster) KeyOn(ctx context.Context, primary *Node, prefix string) (string, error) {
	t, err := c.topology(ctx)
	if err != nil {
		return "", err
	}
	return t.keyOn(primary, prefix)
}
