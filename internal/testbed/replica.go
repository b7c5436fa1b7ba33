package testbed

import (
	"context"
	"errors"
)

// CutReplication stops a replica from following its primary until
// [Node.RestoreReplication] or a restart. It stays on the cluster bus, and so
// can be promoted without the writes that it has missed.
func (n *Node) CutReplication(ctx context.Context) error {
	if err := n.replicateAs(ctx, "nobody", "wrong"); err != nil {
		return err
	}
	return n.KillConnections(ctx, "master")
}

// RestoreReplication undoes [Node.CutReplication]. The link returns within a second.
func (n *Node) RestoreReplication(ctx context.Context) error {
	return n.replicateAs(ctx, "", n.cfg.password)
}

func (n *Node) replicateAs(ctx context.Context, user, password string) error {
	return errors.Join(n.client.ConfigSet(ctx, "masteruser", user).Err(), n.client.ConfigSet(ctx, "masterauth", password).Err())
}

// Takeover promotes a replica in a cluster at once, with no election and however
// far behind it is.
func (n *Node) Takeover(ctx context.Context) error {
	return n.client.Do(ctx, "CLUSTER", "FAILOVER", "TAKEOVER").Err()
}

// WaitRole waits until the node takes itself for a "master" or a "slave".
func (n *Node) WaitRole(ctx context.Context, role string) error {
	return Poll(ctx, func(ctx context.Context) error {
		info, err := n.Info(ctx, "replication")
		if err == nil && info["role"] != role {
			err = errors.New(n.String() + " is still a " + info["role"])
		}
		return err
	})
}
