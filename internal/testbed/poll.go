package testbed

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// A long wait is polled less often, to leave the machine to what it waits for.
	minPollPause = 10 * time.Millisecond
	maxPollPause = 100 * time.Millisecond
	pollLimit    = time.Minute
)

// Poll calls check until it returns nil. It gives up when ctx ends or after a
// minute, with an error that includes check's last one.
func Poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	var last error
	for began := time.Now(); ; {
		err := check(ctx)
		if _, final := errors.AsType[finalError](err); err == nil || final {
			return err
		}
		// A check that was cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; still: %w", ctx.Err(), last)
		case <-time.After(min(max(time.Since(began)/5, minPollPause), maxPollPause)):
		}
	}
}

// A finalError ends a Poll, because waiting cannot help.
type finalError struct{ error }
