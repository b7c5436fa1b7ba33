package testbed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const shardCount = 3

// A Cluster is a Redis Cluster of three shards.
type Cluster struct {
	Group
	cfg   *config
	lines []string // of each node's configuration
}

// StartCluster starts a cluster and waits as [Cluster.WaitHealthy] does. That
// takes over two seconds, for which a new primary refuses to serve.
func StartCluster(ctx context.Context, opts ...Option) (*Cluster, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	lines := []string{
		"cluster-enabled yes",
		fmt.Sprint("cluster-node-timeout ", cfg.nodeTimeout.Milliseconds()),
		"cluster-migration-barrier 1000", // replicas stay in their shard
	}
	if _, local := cfg.backend.(Local); !local {
		// Nodes use each other's own addresses, but send clients to loopback.
		lines = append(lines, "cluster-announce-hostname "+loopback, "cluster-preferred-endpoint-type hostname")
	}
	c := &Cluster{cfg: cfg, lines: cfg.dataLines(lines...)}
	if err = c.add(ctx, shardCount*(1+cfg.replicas), cfg, c.lines); err == nil {
		err = c.form(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) form(ctx context.Context) error {
	for i, n := range c.nodes {
		var err error
		if n.id, err = n.client.ClusterMyID(ctx).Result(); err != nil {
			return fmt.Errorf("%v: %w", n, err)
		}
		// Distinct epochs spare the nodes from settling collisions.
		err = n.client.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err()
		if err == nil && i < shardCount {
			err = n.client.ClusterAddSlotsRange(ctx, i*slotCount/shardCount, (i+1)*slotCount/shardCount-1).Err()
		}
		if err != nil {
			return fmt.Errorf("%v: %w", n, err)
		}
	}
	if err := c.meet(ctx); err != nil {
		return err
	}
	if err := Poll(ctx, c.checkLinks); err != nil {
		return err
	}
	for i, n := range c.nodes[shardCount:] {
		if err := n.client.ClusterReplicate(ctx, c.nodes[i%shardCount].id).Err(); err != nil {
			return fmt.Errorf("%v: %w", n, err)
		}
	}
	if err := c.meet(ctx); err != nil {
		return err
	}
	return c.WaitHealthy(ctx)
}

// AddPrimary joins a new node with no slots and no replica to the cluster. No
// other call on the cluster may be under way.
func (c *Cluster) AddPrimary(ctx context.Context) (*Node, error) {
	err := c.add(ctx, 1, c.cfg, c.lines)
	if err != nil {
		return nil, err
	}
	n := c.nodes[len(c.nodes)-1]
	if n.id, err = n.client.ClusterMyID(ctx).Result(); err != nil {
		return nil, fmt.Errorf("%v: %w", n, err)
	}
	if err := c.meet(ctx); err != nil {
		return nil, err
	}
	return n, c.WaitHealthy(ctx)
}

// meet introduces every running node to every other. Between nodes that know
// each other, it passes on at once what gossip takes half a node timeout to spread.
func (c *Cluster) meet(ctx context.Context) error {
	nodes := c.running()
	return each(nodes, func(n *Node) error {
		for _, other := range nodes {
			if other == n {
				continue
			}
			ip, port := other.peer()
			if err := n.client.ClusterMeet(ctx, ip, port).Err(); err != nil {
				return err
			}
		}
		return nil
	})
}

// Options returns new options for a client of the cluster, with go-redis's defaults.
func (c *Cluster) Options() *redis.ClusterOptions {
	o := c.nodes[0].Options()
	return &redis.ClusterOptions{Addrs: c.Addrs(), Password: o.Password, TLSConfig: o.TLSConfig}
}

// Failover promotes replica with CLUSTER FAILOVER, which needs its primary to
// be running, and waits until the cluster is healthy again.
func (c *Cluster) Failover(ctx context.Context, replica *Node) error {
	// Redis drops a manual failover that has not succeeded in five seconds.
	const abandonedAfter = 6 * time.Second
	var asked time.Time
	err := Poll(ctx, func(ctx context.Context) error {
		info, err := replica.Info(ctx, "replication")
		if err != nil {
			return err
		}
		if info["role"] == "master" && !asked.IsZero() {
			return nil
		}
		if time.Since(asked) > abandonedAfter {
			if err := replica.client.ClusterFailover(ctx).Err(); err != nil {
				return finalError{err}
			}
			asked = time.Now()
		}
		return errors.New("not promoted")
	})
	if err != nil {
		return fmt.Errorf("fail over to %v: %w", replica, err)
	}
	return c.WaitHealthy(ctx)
}
