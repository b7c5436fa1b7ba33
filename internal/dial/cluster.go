package dial

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var errClusterDB = badAddress("a cluster has only database 0")

var errSkipped = errors.New("seed skipped: another has answered")

// openCluster returns a client that has read the slot map from srv.
func openCluster(srv *server) (redis.UniversalClient, error) {
	d := srv.dialer
	switch {
	case d.cfg.single.DB != 0:
		return nil, errClusterDB
	case d.cfg.network == "unix":
		return nil, badAddress("a cluster cannot be reached through a Unix socket: use host:port")
	}
	opt := *d.cfg.cluster
	opt.Dialer = d.dial
	client := redis.NewClusterClient(&opt)

	// go-redis asks the seeds in random order, and waits for each dead one. They
	// stay in the list all the same, since their names may outlive every node.
	var load firstLoad
	client.OnNewNode(func(node *redis.Client) {
		if !load.done.Load() {
			node.AddHook(firstLoadHook{firstLoad: &load, answered: node.Options().Addr == srv.addr})
		}
	})
	_, err := client.MasterForKey(d.ctx, "any key")
	load.done.Store(true)
	if err == nil {
		return client, nil
	}
	_ = client.Close()
	if load.err != nil {
		err = load.err
	}
	return nil, fmt.Errorf("reading the cluster's slots (CLUSTER SHARDS or CLUSTER SLOTS): %w", explain(err, d.cfg, opt.Password))
}

// A firstLoad is a cluster client's first reading of the slot map.
type firstLoad struct {
	done atomic.Bool
	err  error // the latest from the seed that answered; go-redis may report another's
}

// A firstLoadHook steers the first load to the seed that answered.
type firstLoadHook struct {
	passThrough
	*firstLoad
	answered bool
}

func (h firstLoadHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		switch {
		case h.done.Load() || cmd.Name() != "cluster":
			return next(ctx, cmd)
		case !h.answered:
			return errSkipped
		}
		h.err = next(ctx, cmd)
		return h.err
	}
}
