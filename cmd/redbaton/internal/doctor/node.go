package doctor

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A node is one server, and what has been found out about it.
type node struct {
	*Patient
	rdb                *redis.Client
	primary, clustered bool
	name               string // of a lock on this node, or empty if none can be

	clock    *reading // nil if TIME is hidden
	findings []Finding
}

func (n *node) addr() string { return n.rdb.Options().Addr }

func (n *node) note(check Check, level Level, meaning, format string, args ...any) {
	n.findings = append(n.findings, finding(check, level, meaning, format, args...))
}

func (n *node) examine(ctx context.Context) {
	// The seed has answered already, and a proxy may hang up on TIME.
	if err := n.readClock(ctx); err != nil && n.clustered && !answered(err) {
		level, meaning := Warn, "After a failover to this replica, its shard's locks would be out of reach."
		if n.primary {
			level, meaning = Fail, "Locks in this primary's slots cannot be taken from here."
		}
		n.note(topology, level, meaning, "no answer: %v", err)
		return
	}
	if !n.primary {
		return
	}
	if n.clustered {
		n.checkCluster(ctx)
	}
	text, _ := n.rdb.Info(ctx).Result() // what it would have said is reported as unknown
	info := fields(text)
	n.checkVersion(info)
	n.checkEviction(info)
	n.checkPersistence(ctx, info)
	if n.name == "" || !n.checkRights(ctx) { // without PEXPIRE, say, a key would stay
		return
	}
	n.checkReplicas(ctx, info)
	n.checkPubSub(ctx)
	n.checkLocking(ctx)
}

func answered(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

// brief leaves out the arguments that Redis repeats, which differ between nodes.
func brief(err error) string {
	if errors.Is(err, io.EOF) {
		return "the server hung up" // as a proxy does on a command that it lacks
	}
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return text
}
