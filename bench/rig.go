package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/testbed"
)

// A rig is a cluster, with what it takes to empty it and to read its costs.
type rig struct {
	*testbed.Cluster
	primaries, replicas []*testbed.Node
	version             string
}

func startRig(ctx context.Context, replicas int) (*rig, error) {
	// With Redis's own node timeout, load does not cause a failover.
	c, err := testbed.StartCluster(ctx, testbed.WithReplicas(replicas), testbed.WithNodeTimeout(15*time.Second))
	if err != nil {
		return nil, err
	}
	primaries, err := c.Primaries(ctx)
	info, infoErr := c.Nodes()[0].Info(ctx, "server")
	if err != nil || infoErr != nil {
		return nil, errors.Join(err, infoErr, c.Close())
	}
	others := slices.DeleteFunc(slices.Clone(c.Nodes()), func(n *testbed.Node) bool { return slices.Contains(primaries, n) })
	return &rig{c, primaries, others, info["redis_version"]}, nil
}

// drain deletes every key, and waits for the replicas to catch up.
func (r *rig) drain(ctx context.Context) error {
	want := int64(len(r.replicas) / len(r.primaries))
	for _, n := range r.primaries {
		p := n.Client().Pipeline()
		p.FlushAll(ctx)
		acks := redis.NewIntCmd(ctx, "wait", want, 2000)
		_ = p.Process(ctx, acks) // it only queues
		if _, err := p.Exec(ctx); err != nil {
			return err
		}
		if acks.Val() < want {
			return fmt.Errorf("the replica of %v does not catch up", n)
		}
	}
	return nil
}

// cpuTime is user plus system time in seconds, since the processes started.
type cpuTime struct{ client, primaries, replicas float64 }

func (r *rig) cpu(ctx context.Context) (cpuTime, error) {
	var self syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &self)
	total := func(nodes []*testbed.Node) (sum float64) {
		for _, n := range nodes {
			info, infoErr := n.Info(ctx, "cpu")
			user, userErr := strconv.ParseFloat(info["used_cpu_user"], 64)
			sys, sysErr := strconv.ParseFloat(info["used_cpu_sys"], 64)
			sum, err = sum+user+sys, errors.Join(err, infoErr, userErr, sysErr)
		}
		return sum
	}
	t := cpuTime{time.Duration(self.Utime.Nano() + self.Stime.Nano()).Seconds(), total(r.primaries), total(r.replicas)}
	return t, err
}
