package lock

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/telemetry"
)

func TestOutageBehindAStuckLoggerTakesBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quiet, err := telemetry.New(tracenoop.NewTracerProvider(), metricnoop.NewMeterProvider(), nil)
		if err != nil {
			t.Fatal(err)
		}
		e := &Engine{core: newCore(Config{Log: slog.New(slog.DiscardHandler), Telemetry: quiet})}
		h, _ := e.newHeld(t.Context(), &Request{})
		stuck, free := context.WithCancel(t.Context())
		e.reporter.later(func() { <-stuck.Done() })
		synctest.Wait()

		for range 2 * maxBacklog {
			h.renewalFailed(errors.New("no reply"))
			e.reporter.Ended(protocol.Object{}, hold.ErrLost)
		}
		if n := len(e.reporter.backlog); n != maxBacklog {
			t.Errorf("%d reports wait, want %d", n, maxBacklog)
		}
		free()
		e.reporter.flush()
	})
}
