package transport

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/rediserr"
)

// countTimeout is that of the WAIT that counts replicas where INFO does not.
const countTimeout = 50 * time.Millisecond

// A trailer is the end of a pipeline, which tells whether its replies count.
type trailer struct {
	primary.Plan
	wait, count *redis.Cmd
	info        []*redis.StringCmd
	members     *redis.StringCmd
}

func newTrailer(plan primary.Plan, info bool) trailer {
	ctx, t := context.Background(), trailer{Plan: plan}
	if plan.Wait {
		t.wait = redis.NewCmd(ctx, "wait", plan.Acks, plan.Timeout.Milliseconds())
	}
	if plan.Count {
		t.count = redis.NewCmd(ctx, "wait", plan.Acks+1, countTimeout.Milliseconds())
	}
	if plan.Info && info {
		// Only Redis 7 takes several sections, and with none Codis asks a random server.
		for _, section := range primary.Sections {
			t.info = append(t.info, redis.NewStringCmd(ctx, "info", section))
		}
	}
	if plan.Syncs {
		t.info = append(t.info, redis.NewStringCmd(ctx, "info", "stats"))
	}
	if plan.Members {
		t.members = redis.NewStringCmd(ctx, "cluster", "nodes")
	}
	return t
}

func (t trailer) timeout() time.Duration {
	if t.Acks == 0 {
		return 0
	}
	return t.Timeout
}

func (t trailer) appendTo(wire []redis.Cmder) []redis.Cmder {
	for _, cmd := range []*redis.Cmd{t.wait, t.count} {
		if cmd != nil {
			wire = append(wire, cmd)
		}
	}
	for _, cmd := range t.info {
		wire = append(wire, cmd)
	}
	if t.members != nil {
		wire = append(wire, t.members)
	}
	return wire
}

func (t trailer) asksInfo() bool { return t.info != nil }

// readInfo returns the zero Info if the server hides it, and an error if that
// cannot be told for now, as when it has been shown before.
func (t trailer) readInfo(shown bool) (primary.Info, error) {
	var text strings.Builder
	var trouble error
	for _, cmd := range t.info {
		if err := cmd.Err(); err == nil {
			text.WriteString(cmd.Val() + "\n")
		} else if !hidden(err) {
			trouble = err
		}
	}
	info := primary.ParseInfo(text.String())
	info.Shown = text.Len() > 0
	if trouble == nil && !info.Shown && t.asksInfo() && rediserr.Of(t.info[0].Err()) == rediserr.Unknown && shown {
		trouble = t.info[0].Err() // taking it for hidden would hide a restart too
	}
	return info, trouble
}

// readMembers returns no members if the server hides them.
func (t trailer) readMembers() (primary.Members, error) {
	if err := t.members.Err(); err != nil && !hidden(err) {
		return nil, err
	}
	return primary.ParseMembers(t.members.Val()), nil
}

// readWaits yields the result of each WAIT.
func (t trailer) readWaits() iter.Seq2[primary.Ack, error] {
	return func(yield func(primary.Ack, error) bool) {
		for _, cmd := range []*redis.Cmd{t.wait, t.count} {
			if cmd == nil {
				continue
			}
			got, err := cmd.Int()
			if !yield(primary.Ack{Asked: t.Acks, Got: got, Count: cmd == t.count, Probe: cmd == t.count}, err) {
				return
			}
		}
	}
}

// acked returns the most replicas that any WAIT has counted.
func (t trailer) acked() (most int) {
	for ack, err := range t.readWaits() {
		if err == nil {
			most = max(most, ack.Got)
		}
	}
	return most
}
