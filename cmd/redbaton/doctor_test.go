//go:build unix

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redbaton/redbaton/internal/testbed"
)

func TestDoctorPassesAHealthyDeploymentAndLeavesNoKey(t *testing.T) {
	onBoth(t, func(s *site) {
		replicas := `warn +replicas +no replica`
		if strings.Contains(s.addr, ",") {
			replicas = `ok +replicas .*acknowledged: 1\n`
		}
		matches(s, s.run(0, "doctor"), `ok +topology`, `ok +version`, `ok +rights`, replicas, `ok +pubsub`, `ok +eviction`,
			`warn +persistence`, `ok +clocks`, `ok +locking .*released\n`, `Locks work here`)
		var d struct {
			Works    bool
			Findings []struct{ Check, Level, Seen, Meaning string }
		}
		s.must(json.Unmarshal([]byte(s.run(0, "doctor", "--json")), &d))
		if !d.Works || len(d.Findings) < 9 || d.Findings[0].Meaning == "" {
			s.Errorf("JSON: %+v", d)
		}
		keys, err := cluster.Keys(s.Context(), s.prefix+"*")
		s.must(err)
		if keys = append(keys, server.Client().Keys(s.Context(), s.prefix+"*").Val()...); len(keys) > 0 {
			s.Errorf("left behind: %q", keys)
		}
	})
}

func TestDoctorNamesEachFault(t *testing.T) {
	t.Parallel()
	const user = "user app on >pw "
	for name, c := range map[string]struct {
		config, flags string
		status        int
		says          string
	}{
		"no WAIT":          {`rename-command WAIT ""`, "", 1, `(?s)fail +replicas +WAIT is refused.*--no-replica-ack.*NOT work`},
		"no WAIT accepted": {`rename-command WAIT ""`, "--no-replica-ack", 0, `warn +replicas`},
		"too few replicas": {"", "--min-replicas 1", 1, `fail +locking .*replicas`},
		"hidden settings":  {user + "~* &* +@all -info -config", "", 0, `(?s)unknown +eviction.*unknown +persistence.*ok +locking`},
		"no scripts":       {user + "~* &* +@all -@scripting", "", 1, `fail +rights`},
		"no EVALSHA":       {user + "~* &* +@all -evalsha", "", 1, `fail +locking .*evalsha`},
		"no PEXPIRE":       {user + "~* &* +@all -pexpire", "", 1, `fail +rights .*PEXPIRE`},
		"no HSCAN":         {user + "~* &* +@all -hscan", "", 1, `fail +rights .*HSCAN`},
		"other keys":       {user + "~other:* &* +@all", "", 1, `fail +rights`},
		"only the prefix":  {user + "resetchannels ~app:* &app:* +@all", "--prefix app:", 0, `(?s)ok +pubsub.*ok +locking`},
		"no channels":      {user + "resetchannels ~* +@all", "", 0, `warn +pubsub`},
		"no SCAN":          {user + "~* &* +@all -scan", "", 0, `warn +rights +SCAN`},
		"eviction":         {"maxmemory 100mb\nmaxmemory-policy volatile-lru", "", 0, `warn +eviction .*volatile-lru`},
		"full":             {"maxmemory 1", "", 1, `fail +(rights|locking)`},
		"durable":          {"appendonly yes\nappendfsync always", "", 0, `ok +persistence .*always`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := testbed.Start(t, testbed.StartServer, testbed.WithConfig(strings.Split(c.config, "\n")...))
			s := at(t, node.Addr())
			if strings.HasPrefix(c.config, user) {
				s.addr = "redis://app:pw@" + s.addr
			}
			matches(t, s.run(c.status, strings.Fields("doctor "+c.flags)...), c.says)
			for _, key := range node.Client().Keys(t.Context(), "*").Val() {
				if node.Client().PTTL(t.Context(), key).Val() == -1 {
					t.Errorf("%q never expires", key)
				}
			}
		})
	}
}

func TestDoctorKnowsSentinel(t *testing.T) {
	t.Parallel()
	set := testbed.Start(t, testbed.StartSentinel)
	s := at(t, "redis+sentinel://"+strings.Join(set.Sentinels.Addrs(), ",")+"/"+testbed.MasterName)
	matches(t, s.run(0, "doctor"), `ok +topology .*Sentinel`, `ok +replicas`, `ok +pubsub`, `ok +locking`)
}

func TestDoctorFindsADeadPrimary(t *testing.T) {
	t.Parallel()
	c := testbed.Start(t, testbed.StartCluster, testbed.WithReplicas(0))
	s, dead := at(t, c.Addrs()[0]), c.Nodes()[1]
	s.must(dead.Kill(t.Context()))
	matches(t, s.run(1, "doctor"), `fail +topology +no answer.*`+regexp.QuoteMeta(dead.Addr()))
}

func TestDoctorTriesEveryCommandOfTheScripts(t *testing.T) {
	s := onServer(t)
	tried, err := os.ReadFile("internal/doctor/rights.lua")
	s.must(err)
	scripts, _ := filepath.Glob("../../lua/*.lua")
	if len(scripts) == 0 {
		t.Fatal("no scripts found")
	}
	for _, path := range scripts {
		source, err := os.ReadFile(path)
		s.must(err)
		for _, call := range regexp.MustCompile(`redis\.call\(('\w+')`).FindAllStringSubmatch(string(source), -1) {
			if !strings.Contains(string(tried), "try("+call[1]) {
				t.Errorf("%s calls %s, which rights.lua does not try", path, call[1])
			}
		}
	}
}
