package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// WaitHealthy waits until running primaries serve every slot, their running
// replicas acknowledge writes, and every running node tells clients so. Killed
// and frozen nodes are left out: after a primary is killed, it waits for the
// failover.
func (c *Cluster) WaitHealthy(ctx context.Context) error {
	return Poll(ctx, c.checkHealth)
}

func (c *Cluster) checkHealth(ctx context.Context) error {
	nodes := c.running()
	if err := c.checkLinks(ctx); err != nil {
		return err
	}
	if err := each(nodes, func(n *Node) error { return checkState(ctx, n) }); err != nil {
		return err
	}
	t, err := c.topology(ctx)
	if err != nil {
		return err
	}
	shards := make(map[*Node][]*Node)
	for _, n := range nodes {
		if len(t.members[n.id].slots) == 0 {
			continue
		}
		shards[n] = slices.DeleteFunc(t.replicas(n), func(r *Node) bool { return !r.Running() })
		if len(shards[n]) == 0 {
			continue
		}
		key, err := t.keyOn(n, probeKey)
		if err != nil {
			return err
		}
		if err := checkReplication(ctx, n, shards[n], key); err != nil {
			return err
		}
	}
	err = each(nodes, func(n *Node) error { return c.checkSlots(ctx, n, t, shards) })
	if errors.Is(err, errStaleView) {
		// Not repeated too often: checkLinks fails until the handshakes are over.
		return errors.Join(err, c.meet(ctx))
	}
	return err
}

// checkLinks succeeds if no handshake is under way, and the running nodes are
// connected by the cluster bus and suspect none of their number.
func (c *Cluster) checkLinks(ctx context.Context) error {
	nodes := c.running()
	return each(nodes, func(n *Node) error {
		text, err := n.client.ClusterNodes(ctx).Result()
		if err != nil {
			return err
		}
		if known := strings.Count(text, "\n"); known != len(c.nodes) || strings.Contains(text, "handshake") {
			return errors.New("has not met every node")
		}
		for line := range strings.Lines(text) {
			fields := strings.Fields(line)
			running := slices.ContainsFunc(nodes, func(n *Node) bool { return n.id == fields[0] })
			if running && (fields[7] != "connected" || slices.ContainsFunc(strings.Split(fields[2], ","), isFailFlag)) {
				return fmt.Errorf("out of touch with %s", strings.TrimSpace(line))
			}
		}
		return nil
	})
}

func isFailFlag(flag string) bool { return flag == "fail" || flag == "fail?" }

func checkState(ctx context.Context, n *Node) error {
	text, err := n.client.ClusterInfo(ctx).Result()
	if err != nil {
		return err
	}
	info := parseFields(text)
	if state, slots := info["cluster_state"], info["cluster_slots_ok"]; state != "ok" || slots != strconv.Itoa(slotCount) {
		return fmt.Errorf("state is %s, with %s slots served", state, slots)
	}
	return nil
}

var errStaleView = errors.New("CLUSTER SLOTS is behind")

// checkSlots compares what n tells clients with the running shards.
func (c *Cluster) checkSlots(ctx context.Context, n *Node, t topology, shards map[*Node][]*Node) error {
	ranges, err := n.client.ClusterSlots(ctx).Result()
	if err != nil {
		return err
	}
	for _, r := range ranges {
		var listed []*Node
		for _, entry := range r.Nodes {
			listed = append(listed, c.Node(entry.Addr))
		}
		primary := t.owner(r.Start)
		replicas, ok := shards[primary]
		if !ok {
			return fmt.Errorf("slot %d has no running primary", r.Start)
		}
		missing := slices.ContainsFunc(replicas, func(n *Node) bool { return !slices.Contains(listed, n) })
		if missing || listed[0] != primary || t.owner(r.End) != primary || slices.Contains(listed, nil) {
			return fmt.Errorf("%w: %d-%d on %v, want %v and %v", errStaleView, r.Start, r.End, r.Nodes, primary, replicas)
		}
	}
	return nil
}
