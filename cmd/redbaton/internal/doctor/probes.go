package doctor

import (
	"context"
	_ "embed" // for the script
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/slot"
)

// A probe waits this long for a replica or a message.
const patience = 2 * time.Second

//go:embed rights.lua
var rightsScript string

// checkRights reports whether scripts can do all that they need.
func (n *node) checkRights(ctx context.Context) bool {
	const meaning = "Locks need EVAL, EVALSHA and the commands of their scripts, on keys under the prefix."
	keys := []string{n.key(n.name)}
	refused, err := n.rdb.Eval(ctx, rightsScript, keys, keyLife.Milliseconds()).StringSlice()
	switch {
	case err != nil:
		n.note(rights, Fail, meaning, "a script cannot run: %s", brief(err))
		return false
	case len(refused) > 0:
		n.note(rights, Fail, meaning+" A server that is full or short of replicas refuses writes too.",
			"scripts are refused %s", strings.ToUpper(strings.Join(refused, ", ")))
		return false
	}
	n.note(rights, OK, "This user may do all that locks need.", "scripts can read and write under %q", n.Prefix)
	if err := n.rdb.ScanType(ctx, 0, keys[0], 1, "hash").Err(); err != nil {
		n.note(rights, Warn, "Locks work, but they cannot be listed.", "SCAN is refused: %s", brief(err))
	}
	return true
}

func (n *node) checkReplicas(ctx context.Context, info map[string]string) {
	const failover = "A failover can lose a grant, and give the lock a second holder."
	if !n.Ack {
		n.note(replicas, Warn, failover, "--no-replica-ack: grants do not wait for replicas")
		return
	}
	connected, unknown := strconv.Atoi(info["connected_slaves"])
	// WAIT counts the replicas that have its own connection's writes.
	pipe := n.rdb.Pipeline()
	pipe.Set(ctx, n.key(n.name), "", keyLife)
	pipe.Del(ctx, n.key(n.name))
	ask := connected
	if unknown != nil {
		ask = 1
	}
	wait := pipe.Do(ctx, "wait", ask, patience.Milliseconds())
	_, _ = pipe.Exec(ctx) // the writes have just been tried

	switch acked, err := wait.Int(); {
	case err != nil:
		n.note(replicas, Fail, "No grant can be confirmed. Allow WAIT, or accept the risk with --no-replica-ack.", "WAIT is refused: %s", brief(err))
	case acked < connected:
		n.note(replicas, Warn, "Grants fail until a silent replica answers or is given up.", "%d of %d replicas acknowledged a write", acked, connected)
	case acked == 0:
		n.note(replicas, Warn, "Locks are granted without a copy, and are lost with this server.", "no replica acknowledges writes")
	default:
		n.note(replicas, OK, "A grant counts once the replicas have it, so it outlives a failover.", "WAIT works; replicas that acknowledged: %d", acked)
	}
}

func (n *node) checkPubSub(ctx context.Context) {
	if n.clustered && n.echo(ctx, (*redis.PubSub).SSubscribe, "spublish") == nil {
		n.note(pubSub, OK, "Waiters are woken at once, and messages stay in their shard.", "sharded messages arrive")
		return
	}
	switch err := n.echo(ctx, (*redis.PubSub).Subscribe, "publish"); {
	case err != nil:
		n.note(pubSub, Warn, "Locks work, but waiters poll and so are later. Allow pub/sub on channels under the prefix.",
			"no message arrives: %s", brief(err))
	case n.clustered:
		n.note(pubSub, OK, "Waiters are woken at once, but each message crosses the whole cluster.", "only classic messages arrive")
	default:
		n.note(pubSub, OK, "Waiters are woken at once.", "messages arrive")
	}
}

// echo has a script send a message to a channel like an inbox.
func (n *node) echo(ctx context.Context, subscribe func(*redis.PubSub, context.Context, ...string) error, publish string) error {
	key := n.key(n.name)
	channel := n.Prefix + "inbox:" + n.name + slot.Tag(slot.Of(key))
	sub := n.rdb.Subscribe(ctx)
	defer sub.Close()
	if err := subscribe(sub, ctx, channel); err != nil {
		return err
	}
	if _, err := sub.ReceiveTimeout(ctx, patience); err != nil {
		return err
	}
	if err := n.rdb.Eval(ctx, "return redis.call(ARGV[1], ARGV[2], '')", []string{key}, publish, channel).Err(); err != nil {
		return err
	}
	_, err := sub.ReceiveTimeout(ctx, patience)
	return err
}

// checkLocking draws no token, since a counter of tokens would stay.
func (n *node) checkLocking(ctx context.Context) {
	_, h, err := n.Locks.RWMutex(n.name).TryLock(ctx, patience, keyLife)
	if err == nil {
		err = errors.Join(h.Extend(ctx, keyLife), h.Release(ctx))
	}
	if err != nil {
		n.note(locking, Fail, "Programs with these options would get the same error.", "%s", n.Describe(err))
		return
	}
	n.note(locking, OK, "Locks work with these options.", "a lock was taken, renewed and released")
}
