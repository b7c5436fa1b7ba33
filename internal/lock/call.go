package lock

import (
	"cmp"
	"context"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/telemetry"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
	"github.com/redbaton/redbaton/lua"
)

// brief is how long a failed call lingers, so that it usually leaves Redis clean.
const brief = 100 * time.Millisecond

// Interrupted is [wait.Interrupted].
func Interrupted(ctx context.Context, trouble error) error { return wait.Interrupted(ctx, trouble) }

// Exec runs a command that leaves nothing to undo, trying again for as long as
// retry after trouble.
func (c *core) Exec(ctx context.Context, cmd lua.Command, retry time.Duration) (lua.Reply, error) {
	if ctx.Err() != nil {
		return lua.Reply{}, Interrupted(ctx, nil)
	}
	if err := c.enter(); err != nil {
		return lua.Reply{}, err
	}
	defer c.leave()
	call := c.room.NewCall(cmd, mono.Now().Add(retry), wait.TryPatience)
	if err := c.room.Run(ctx, call); err != nil {
		return lua.Reply{}, err
	}
	defer call.Free()
	return call.Reply, nil
}

// Post sends a command that nobody waits for, trying again for as long as retry.
// Close gives it a moment to finish.
func (c *core) Post(cmd lua.Command, retry time.Duration) { c.keeper.Post(cmd, retry) }

// Sleep waits for d, unless ctx ends or the client closes first.
func (c *core) Sleep(ctx context.Context, d time.Duration) error { return c.room.Sleep(ctx, d) }

// begin checks a wait, and counts the call as in progress if it returns no error.
func (c *core) begin(ctx context.Context, d time.Duration) (wait.Wait, error) {
	if d < 0 {
		return wait.Wait{}, Invalid("the wait is %v; it must not be negative", d)
	}
	return c.room.Begin(ctx, d), c.enter()
}

// Await repeats a command until read says that it is done, waking for messages
// on a topic. It returns hold.ErrNotAcquired if d passes first.
func (c *core) Await(ctx context.Context, s *telemetry.Subject, topic wait.Topic, d time.Duration,
	command func(inbox string) lua.Command, read func(lua.Reply) (wait.Answer, error),
) error {
	w, err := c.begin(ctx, d)
	if err != nil {
		return err
	}
	defer c.leave()
	if ctx.Err() != nil {
		return Interrupted(ctx, nil)
	}
	period := c.Telemetry.Wait(ctx, s, w.Start())
	err = w.Poll(topic, func(r wait.Round) (wait.Answer, error) {
		call, err := w.Send(command(r.Inbox), nil)
		if err != nil {
			return wait.Answer{}, err
		}
		a, err := read(call.Reply)
		a.Deaf = call.Asked
		return a, err
	})
	c.Telemetry.EndWait(ctx, &period, err)
	return err
}

// runAll sends calls in one pipeline for each primary, and returns the first error.
func (c *core) runAll(ctx context.Context, calls ...*transport.Call) (first error) {
	c.sendAll(calls)
	for _, call := range calls {
		first = cmp.Or(first, c.room.Await(ctx, call))
	}
	return first
}

func (c *core) send(call *transport.Call) { c.transport.Send(call) }

func (c *core) sendAll(calls []*transport.Call) {
	c.transport.Together(func() {
		for _, call := range calls {
			c.transport.Send(call)
		}
	})
}

// within waits until all of done have delivered, for at most d.
func within(d time.Duration, done ...<-chan struct{}) {
	timeout := time.After(d)
	for _, c := range done {
		select {
		case <-c:
		case <-timeout:
			return
		}
	}
}
