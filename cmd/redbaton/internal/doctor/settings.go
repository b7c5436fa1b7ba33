package doctor

import (
	"context"
	"fmt"
	"strings"
)

func (n *node) checkVersion(info map[string]string) {
	name, number := "Redis", info["redis_version"]
	if v := info["valkey_version"]; v != "" {
		name, number = "Valkey", v
	}
	var major, minor int
	switch _, err := fmt.Sscanf(number, "%d.%d", &major, &minor); {
	case err != nil:
		n.note(version, Unknown, "Locks need Redis 6.2 or later, or Valkey.", "INFO does not say")
	case major < 6 || major == 6 && minor < 2:
		n.note(version, Warn, "Versions before 6.2 are not supported.", "%s %s", name, number)
	default:
		n.note(version, OK, "This version is supported.", "%s %s", name, number)
	}
}

func (n *node) checkEviction(info map[string]string) {
	switch policy, limit := info["maxmemory_policy"], info["maxmemory"]; {
	case policy == "":
		n.note(eviction, Unknown, "Make sure that maxmemory-policy is noeviction: an evicted lock gets a second holder.", "INFO does not say")
	case policy == "noeviction":
		n.note(eviction, OK, "A held lock is never evicted. When memory is full, new ones are refused.", "maxmemory-policy is noeviction")
	case limit == "0":
		n.note(eviction, OK, "Nothing is evicted, until someone sets maxmemory.", "maxmemory-policy is %s, with no maxmemory", policy)
	default:
		n.note(eviction, Warn, "When memory is full a held lock can be evicted, and gets a second holder. Use noeviction.",
			"maxmemory-policy is %s, with maxmemory %s", policy, info["maxmemory_human"])
	}
}

func (n *node) checkPersistence(ctx context.Context, info map[string]string) {
	const remedy = " Check fencing tokens."
	if info["aof_enabled"] == "" {
		n.note(persistence, Unknown, "A restart that forgets a lock gives it a second holder."+remedy, "INFO does not say")
		return
	}
	if info["aof_enabled"] == "0" {
		n.note(persistence, Warn, "A restart forgets locks and job records, so a lock can get a second holder."+remedy, "appendonly is off")
		return
	}
	switch fsync := n.rdb.ConfigGet(ctx, "appendfsync").Val()["appendfsync"]; strings.ToLower(fsync) {
	case "always":
		n.note(persistence, OK, "Locks outlive a restart and a power cut.", "appendonly is on, with appendfsync always")
	case "":
		n.note(persistence, OK, "Locks outlive a restart. A power cut may lose the latest grants.", "appendonly is on; CONFIG does not say how it syncs")
	default:
		n.note(persistence, OK, "Locks outlive a restart. A power cut can lose the latest grants.", "appendonly is on, with appendfsync %s", fsync)
	}
}
