"""What each address shows. A page gathers views, and its template lays them out."""
