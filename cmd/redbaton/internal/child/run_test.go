//go:build unix

package child

import (
	"errors"
	"testing"
	"time"

	"github.com/redbaton/redbaton/hold"
)

func TestHoldThatEndsBeforeTheStartIsNoLoss(t *testing.T) {
	c := Command{Until: func() time.Time { return time.Time{} }}
	if _, err := c.Run(t.Context()); !errors.Is(err, hold.ErrUnavailable) || errors.Is(err, hold.ErrLost) {
		t.Errorf("got %v, want only ErrUnavailable", err)
	}
}
