import ReRoute.Rollout

/-!
# The rollout theorems on a concrete emulator

A reactor with two jointly rerouted drivers, catalyst and heat. Their product sets a growth rate,
so the pathway is joint and depends on the state. The backbone has a spurious catalyst term.
-/

namespace ReRoute.Examples

open Rerouted

/-- One cell, holding a concentration. -/
abbrev Tank := Unit → Rat

def growth (x : Tank) (_inflow : Rat) (drivers : Rat × Rat) : Tank :=
  fun cell => (drivers.1 * drivers.2 - 1) * x cell

def reactor (x : Tank) (inflow : Rat) (drivers : Rat × Rat) : Tank :=
  fun cell => x cell / 2 + inflow + growth x inflow drivers cell

/-- Right at the reference `(1, 1)`, and wrong elsewhere. -/
def learned (x : Tank) (inflow : Rat) (drivers : Rat × Rat) : Tank :=
  fun cell => x cell / 2 + inflow + 5 * (drivers.1 - 1)

def pinned : Rerouted Tank Rat (Rat × Rat) Tank := additive learned growth (1, 1)

/-- A run from a concentration of 1, with unit inflow and constant drivers. -/
def run (step : Tank → Rat → Rat × Rat → Tank) (drivers : Rat × Rat) : Nat → Tank :=
  rollout step (fun _ => 1) (fun _ => 1) fun _ => drivers

/-- Drivers with the same product give the same pinned rollout, for any number of steps. -/
theorem pinning_instance (steps : Nat) :
    run pinned.step (2, 3) steps = run pinned.step (3, 2) steps :=
  pinned.rollout_through_pathway fun _ _ => funext fun _ => by
    simp only [pinned, additive, growth, Rat.mul_comm 2 3]

/-- Without pinning they do not, and with it the drivers still matter through their product. -/
theorem pinning_matters :
    run learned (2, 3) 2 () ≠ run learned (3, 2) 2 ()
      ∧ run pinned.step (2, 3) 2 () ≠ run pinned.step (1, 1) 2 () := by
  decide +kernel

theorem reference_instance (steps : Nat) :
    run pinned.step (1, 1) steps = run learned (1, 1) steps :=
  pinned.rollout_at_reference (fun _ _ => rfl) fun _ _ _ => funext fun _ => by
    simp only [pinned, additive, growth]
    grind

/-- The spurious term never acts: a backbone without it gives the same rollouts. -/
theorem unpinned_instance (drivers : Rat × Rat) (steps : Nat) :
    run pinned.step drivers steps
      = run (additive (fun x inflow _ cell => x cell / 2 + inflow) growth (1, 1)).step drivers
          steps :=
  pinned.rollout_ignores_unpinned (fun x inflow _ cell => x cell / 2 + inflow)
    fun _ _ => funext fun _ => by simp only [pinned, additive, learned]; grind

/-- The pinned emulator follows the true reactor under any constant drivers. -/
theorem exact_instance (drivers : Rat × Rat) (steps : Nat) :
    run pinned.step drivers steps = run reactor drivers steps :=
  rollout_exact (rest := fun x inflow cell => x cell / 2 + inflow) (fun _ _ _ _ => rfl)
    fun _ _ => ⟨(1, 1), funext fun _ => by simp only [step, additive, learned, reactor]; grind⟩

end ReRoute.Examples
