"""The flow network: cost layer, voting, alignment residuals and recurrent refinement."""
