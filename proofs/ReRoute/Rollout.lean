/-!
# Pinning, over a whole rollout

Nothing is assumed of the types. `Driver` may be a tuple of jointly rerouted drivers, `State` may
hold a history of past steps, and `Forcing` holds the other drivers and the step's noise draw. The
pathway reads all three.
-/

namespace ReRoute

variable {State Forcing Driver Increment Cell : Type}

/-- The state after `n` steps, each prediction being fed back as the next input. -/
def rollout (step : State → Forcing → Driver → State) (start : State) (forcing : Nat → Forcing)
    (driver : Nat → Driver) : Nat → State
  | 0 => start
  | n + 1 => step (rollout step start forcing driver n) (forcing n) (driver n)

variable {start : State} {forcing : Nat → Forcing} {driver driver' : Nat → Driver} {steps : Nat}

/-- Two rollouts agree if their steps agree along the first one. -/
theorem rollout_congr {step step' : State → Forcing → Driver → State}
    (agree : ∀ n < steps, let x := rollout step start forcing driver n
      step x (forcing n) (driver n) = step' x (forcing n) (driver' n)) :
    rollout step start forcing driver steps = rollout step' start forcing driver' steps := by
  induction steps with
  | zero => rfl
  | succ n ih =>
    rw [rollout, rollout, ← ih fun m earlier => agree m (by omega)]
    exact agree n (by omega)

/-- An emulator whose backbone is pinned at a reference, with a pathway around it. The increment
may enter before the backbone, after it, or both. -/
structure Rerouted (State Forcing Driver Increment : Type) where
  backbone : State → Forcing → Driver → State
  reference : Driver
  pathway : State → Forcing → Driver → Increment
  enterInput : State × Forcing → Increment → State × Forcing := fun input _ => input
  enterOutput : State → Increment → State := fun prediction _ => prediction
  /-- Conservation or a prescribed ocean, from the unperturbed input and the prediction. -/
  constrain : State → Forcing → State → State := fun _ _ prediction => prediction

namespace Rerouted

variable (E : Rerouted State Forcing Driver Increment)

def step (x : State) (c : Forcing) (s : Driver) : State :=
  let increment := E.pathway x c s
  let input := E.enterInput (x, c) increment
  E.constrain x c (E.enterOutput (E.backbone input.1 input.2 E.reference) increment)

/-- **The driver acts only through the pathway.** Two scenarios whose pathway values agree along
one rollout give the same rollout, whatever the backbone has learned. -/
theorem rollout_through_pathway
    (agree : ∀ n < steps, let x := rollout E.step start forcing driver n
      E.pathway x (forcing n) (driver n) = E.pathway x (forcing n) (driver' n)) :
    rollout E.step start forcing driver steps = rollout E.step start forcing driver' steps :=
  rollout_congr fun n earlier => by simp only [step, agree n earlier]

/-- What the backbone does away from the reference has no effect on any rollout. -/
theorem rollout_ignores_unpinned (other : State → Forcing → Driver → State)
    (agree : ∀ x c, E.backbone x c E.reference = other x c E.reference) :
    rollout E.step start forcing driver steps
      = rollout { E with backbone := other }.step start forcing driver steps :=
  rollout_congr fun _ _ => by simp only [step, agree]

/-- If the pathway adds nothing at the reference, a rollout there is the backbone's own. -/
theorem rollout_at_reference
    (inputKept : ∀ x c, E.enterInput (x, c) (E.pathway x c E.reference) = (x, c))
    (outputKept : ∀ x c y, E.enterOutput y (E.pathway x c E.reference) = y) :
    rollout E.step start forcing (fun _ => E.reference) steps
      = rollout (fun x c s => E.constrain x c (E.backbone x c s)) start forcing
          (fun _ => E.reference) steps :=
  rollout_congr fun _ _ => by simp only [step, inputKept, outputKept]

/-- `y = F(x, c, s₀) + Γ(x, c, s)`, for a state with one number in each cell. -/
def additive (backbone pathway : (Cell → Rat) → Forcing → Driver → Cell → Rat)
    (reference : Driver) : Rerouted (Cell → Rat) Forcing Driver (Cell → Rat) where
  backbone := backbone
  reference := reference
  pathway := pathway
  enterOutput prediction increment cell := prediction cell + increment cell

/-- **Factual fit gives counterfactual rollouts.** Suppose that the system is `rest + pathway`. If
each state and forcing that the model visits is one at which it predicts the system correctly for
*some* value of the driver, then its rollout under the requested driver is the system's. -/
theorem rollout_exact {backbone pathway system : (Cell → Rat) → Forcing → Driver → Cell → Rat}
    {rest : (Cell → Rat) → Forcing → Cell → Rat} {reference : Driver} {start : Cell → Rat}
    (splits : ∀ x c s cell, system x c s cell = rest x c cell + pathway x c s cell)
    (fitted : ∀ n < steps,
      let x := rollout (additive backbone pathway reference).step start forcing driver n
      ∃ factual, (additive backbone pathway reference).step x (forcing n) factual
        = system x (forcing n) factual) :
    rollout (additive backbone pathway reference).step start forcing driver steps
      = rollout system start forcing driver steps := by
  refine rollout_congr fun n earlier => ?_
  obtain ⟨factual, fits⟩ := fitted n earlier
  generalize rollout _ start forcing driver n = x at fits
  funext cell
  have fits := congrFun fits cell
  simp only [step, additive, splits] at fits ⊢
  grind

end Rerouted

end ReRoute
