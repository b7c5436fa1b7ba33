package main

import (
	"testing"

	"github.com/redbaton/redbaton/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestTheLockSellsEachUnitOnceThoughItsHolderIsKilled(t *testing.T) {
	demotest.WantEverywhere(t, []string{
		"WITHOUT the lock", "too many", "WITH the lock",
		"saw 6 left", "saw 5 left", "saw 4 left", "hangs", "KILLED", "saw 3 left", "saw 2 left", "saw 1 left",
		"OK: sold 6 of 6, with 1 holder killed",
	})
}

func TestOversellingIsAFailure(t *testing.T) {
	if verify(units+1) == nil {
		t.Fatal("it passed")
	}
}
