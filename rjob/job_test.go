package rjob

import (
	"context"
	"testing"
	"time"
)

// Two times with monotonic readings compare by those, so a job would not see
// its clock set back, and would sleep for as long as the step.
func TestClockHasNoMonotonicReading(t *testing.T) {
	j, err := New(nil, "report", "@hourly", func(context.Context, time.Time) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	if now := j.now(); now.String() != now.Round(0).String() {
		t.Errorf("the job's clock reads %v", now)
	}
}
