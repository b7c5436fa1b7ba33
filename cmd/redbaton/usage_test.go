//go:build unix

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/redbaton/redbaton/internal/testbed"
)

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{
		"0": 0, "10": 10 * time.Second, " 010 ": 10 * time.Second, ".5": 500 * time.Millisecond, "1.5s": 1500 * time.Millisecond,
		"2 m": 2 * time.Minute, "2\u00a0min": 2 * time.Minute, "10S": 10 * time.Second, "1d": 24 * time.Hour, "250MS": 250 * time.Millisecond,
		"1h30m": 90 * time.Minute, "1 hour 30 minutes": 90 * time.Minute, "0.3s\r": 300 * time.Millisecond,
	} {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "s", "-1", "1,5s", "1m30", "1 0s", "1mo", "1e3", "NaN", "1:30", "1.2.3s", "300000d", strings.Repeat("9", 400)} {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q is %v; want an error", text, got)
		}
	}
}

func TestMistakesAre64AndNameTheirCause(t *testing.T) {
	s, proxy := onServer(t).behindProxy()
	for line, says := range map[string]string{
		"rn":                                     "Did you mean this\\? run",
		"run":                                    "NAME is missing",
		"run -- true":                            "NAME is missing",
		"run n":                                  "command is missing",
		"run n --":                               "command is missing",
		"run n true":                             `put "--" before the command`,
		"run n ls -l":                            `put "--" before the command`,
		"run n grep -w x":                        `put "--" before the command`,
		"run a b -- true":                        "2 arguments before",
		"run --nope n -- true":                   "unknown flag: --nope",
		"run -w soon n -- true":                  "such as 10",
		"run -w -1 n -- true":                    "negative",
		"run --lease 1ms n -- true":              "the lease is 1ms",
		"run --watchdog 0 n -- true":             "watchdog's lease",
		"run --lease 5 --watchdog 5 n -- true":   "either --lease",
		"run -s --limit 2 n -- true":             "either --shared",
		"run --limit 0 n -- true":                "--limit must",
		"run --limit 2 --permits 3 n -- true":    "--permits must",
		"run --permits 2 n -- true":              "needs --limit",
		"run -E 256 n -- true":                   "0 to 255",
		"cron n -- true":                         "SCHEDULE is missing",
		"cron n 0 9 1 1 1 -- true":               "put quotes around",
		"cron n @sometimes -- true":              "sometimes",
		"cron --zone Mars n @daily -- true":      "case-sensitive",
		"inspect":                                "NAME is missing",
		"release --quoted n":                     "double quotes",
		"list --kind lock":                       "one of mutex",
		"list --prefix=":                         "prefix is empty",
		"list --redis=":                          "no address",
		"doctor --redis ftp://127.0.0.1":         "bad Redis address",
		"list --no-replica-ack --min-replicas 1": "contradicts --no-replica-ack",
	} {
		s.start(strings.Fields(line)...).exits(exitUsage).says(says)
	}
	s.start("run", "", "--", "true").exits(exitUsage).says("name is empty")
	if n := proxy.Stats().Accepted; n > 0 {
		t.Errorf("%d connections were made", n)
	}
}

func TestPasswordIsNeverShown(t *testing.T) {
	t.Parallel()
	addr := testbed.Start(t, testbed.StartServer, testbed.WithPassword("s3cret")).Addr()
	right, wrong := "redis://:s3cret@"+addr, "redis://:s3cret\"\t-not@"+addr
	at(t, wrong).run(0, "run", "--redis", right, "n", "--", "true")
	for _, url := range []string{right, wrong, right + "/x", "s3cret@" + addr + "?nope=1"} {
		s := at(t, url)
		for _, args := range [][]string{
			{"--help"}, {"run", "--redis", url, "--help"}, {"-v", "run", "n", "--", "true"}, {"doctor"}, {"doctor", "--json"}, {"list"},
			{url, "list"}, {"list", "-redis=" + url}, {"list", "-vredis=" + url}, {"list", "--redis " + url}, {"list", "---redis=" + url}, {"doctor", url},
			{"run", "--wait", "--redis=" + url, "n", "--", "true"}, {"run", "--wait=" + url, "n", "--", "true"}, {"help", url},
		} {
			p := s.tool(args...)
			_ = p.Run() // most fail
			if out := p.stdout.String() + p.stderr.String(); strings.Contains(out, "s3cret") {
				t.Errorf("%q printed %q", args, out)
			}
		}
	}
}
